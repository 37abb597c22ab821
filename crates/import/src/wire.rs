//! Edits protobuf messages field by field. Decoding would drop the fields that we do not declare.

use bytes::{Buf, Bytes};
use gradfuse_ir::{Result, Tensor, invalid};
use prost::encoding::{DecodeContext, WireType, decode_key, encode_key, encode_varint, skip_field};

/// Bytes to be written one after another. Most are parts of mapped files.
pub type Pieces = Vec<Bytes>;

/// `change` gets the tag and the contents of each length-delimited field. It may give whole fields
/// to stand in its place.
pub fn edit(
    message: &Bytes,
    mut change: impl FnMut(u32, Bytes) -> Result<Option<Pieces>>,
) -> Result<Pieces> {
    let malformed = |error| invalid!("the file is damaged: {error}");
    let (mut rest, mut pieces) = (message.clone(), Pieces::new());
    while rest.has_remaining() {
        let mut whole = rest.clone();
        let (tag, kind) = decode_key(&mut rest).map_err(malformed)?;
        let mut contents = rest.clone();
        skip_field(kind, tag, &mut rest, DecodeContext::default()).map_err(malformed)?;
        whole.truncate(whole.len() - rest.len());
        let changed = if kind == WireType::LengthDelimited {
            let length = prost::decode_length_delimiter(&mut contents).map_err(malformed)?;
            change(tag, contents.slice(..length))?
        } else {
            None
        };
        pieces.extend(changed.unwrap_or_else(|| vec![whole]));
    }
    Ok(pieces)
}

/// Changes each message that these tags lead to.
pub fn edit_at(
    message: &Bytes,
    tags: &[u32],
    change: &dyn Fn(&Bytes) -> Result<Pieces>,
) -> Result<Pieces> {
    let [first, rest @ ..] = tags else { return change(message) };
    edit(message, |tag, inner| {
        (tag == *first).then(|| Ok(field(tag, edit_at(&inner, rest, change)?))).transpose()
    })
}

/// A length-delimited field.
pub fn field(tag: u32, mut contents: Pieces) -> Pieces {
    let mut header = Vec::new();
    encode_key(tag, WireType::LengthDelimited, &mut header);
    encode_varint(contents.iter().map(|piece| piece.len() as u64).sum(), &mut header);
    contents.insert(0, header.into());
    contents
}

/// A tensor's bytes, with no copy.
pub fn elements(tensor: &Tensor) -> Bytes {
    struct Elements(Tensor);

    impl AsRef<[u8]> for Elements {
        fn as_ref(&self) -> &[u8] {
            self.0.bytes()
        }
    }

    Bytes::from_owner(Elements(tensor.clone()))
}
