//! The `.pdiparams` file. It has no names: tensors follow in the order of the program's sorted ones.
//!
//! Each is a u32 version, a u64 count of LoD levels and those levels, another u32 version, the i32
//! length of a TensorDesc, that message, and the elements.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut, Bytes};
use gradfuse_import::wire::{Pieces, elements};
use gradfuse_ir::{Error, Result, Tensor, Tensors, ensure, invalid};
use itertools::Itertools;
use prost::Message;

use crate::program::{Stated, check_rank, code_of, dtype_of_code};
use crate::proto::TensorDesc;

const ADVICE: &str = "the file is damaged, or belongs to another model";

pub fn read(mut file: Bytes, declared: &BTreeMap<String, Stated>) -> Result<Tensors> {
    let mut tensors = Tensors::new();
    for (name, stated) in declared {
        let tensor = next(&mut file, stated).map_err(|it| match it {
            Error::Invalid(cause) => invalid!("weight `{name}`: {cause}; {ADVICE}"),
            other => other.context(format!("weight `{name}`")),
        });
        tensors.insert(name.clone(), tensor?);
    }
    let (left, count) = (file.len(), declared.len());
    ensure!(left == 0, "{left} bytes follow the program's {count} weights; {ADVICE}");
    Ok(tensors)
}

pub fn write(tensors: &Tensors) -> Pieces {
    let record = |tensor: &Tensor| {
        let dims = tensor.shape().iter().map(|&it| it as i64).collect();
        let description = TensorDesc { data_type: code_of(tensor.dtype()), dims }.encode_to_vec();
        let mut header = vec![0; 4 + 8 + 4];
        header.put_u32_le(description.len() as u32);
        header.extend(description);
        [header.into(), elements(tensor)]
    };
    tensors.values().flat_map(record).collect()
}

fn next(file: &mut Bytes, stated: &Stated) -> Result<Tensor> {
    let mut take = |count: u64| {
        ensure!(count <= file.len() as u64, "the file ends before it does");
        Ok(file.split_to(count as usize))
    };
    ensure!(take(4)?.get_u32_le() == 0, "its header is unknown");
    for _ in 0..take(8)?.get_u64_le() {
        let level = take(8)?.get_u64_le();
        take(level)?;
    }
    ensure!(take(4)?.get_u32_le() == 0, "its header is unknown");
    let length = take(4)?.get_u32_le();
    let found = TensorDesc::decode(take(length.into())?).map_err(|it| invalid!("{it}"))?;
    check_rank(found.dims.len())?;
    let (dtype, wanted) = (dtype_of_code(found.data_type.into())?, stated.dtype.clone()?);
    let is_single = |dims: &[i64]| dims.iter().all(|&it| it == 1);
    ensure!(
        dtype == wanted
            && (found.dims == stated.dims || is_single(&found.dims) && is_single(&stated.dims)),
        "the program expects {wanted}{:?}, got {dtype}{:?}",
        stated.dims,
        found.dims
    );
    let shape: Option<Vec<_>> = found.dims.iter().map(|&it| usize::try_from(it).ok()).collect();
    let shape =
        shape.ok_or_else(|| invalid!("it has the shape [{}]", found.dims.iter().join(", ")))?;
    let bytes = shape.iter().fold(dtype.size(), |bytes, &length| bytes.saturating_mul(length));
    Tensor::from_bytes(dtype, &shape, take(bytes as u64)?)
}
