//! One tensor in NumPy's format.

use std::path::Path;

use gradfuse_ir::mapping::map_file;
use gradfuse_ir::{DType, Error, Result, Tensor, ensure, invalid};
use npyz::{Endianness, NpyHeader, Order, TypeChar};

use super::naming;

/// Reads an array of either byte order, in C or Fortran order. The file may stay mapped: do not
/// rewrite it in place while the tensor is alive.
pub fn read_npy(path: impl AsRef<Path>) -> Result<Tensor> {
    naming(path.as_ref(), || {
        let bytes = map_file(path.as_ref())?;
        check_header_length(&bytes)?;
        let mut data = &bytes[..];
        let header = NpyHeader::from_reader(&mut data);
        let header = header.map_err(|error| invalid!("not a whole .npy file: {error}"))?;
        let (dtype, endianness) = element_type(&header.dtype()).ok_or_else(|| {
            Error::Unsupported(format!("the dtype {} is not supported", header.dtype().descr()))
        })?;
        let shape: Vec<_> = header.shape().iter().map(|&length| length as usize).collect();
        let stored = Tensor::from_bytes(dtype, &shape, bytes.slice_ref(data))?;
        if header.order() == Order::C && endianness != Endianness::Big {
            return Ok(stored);
        }
        let mut data = row_major(&stored, header.strides());
        if endianness == Endianness::Big {
            data.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
        }
        Tensor::from_bytes(dtype, &shape, data)
    })
}

/// The header's reader allocates whatever length a version 2 or 3 file claims.
fn check_header_length(bytes: &[u8]) -> Result<()> {
    const LONGEST: u32 = u16::MAX as u32;
    if let Some(&[2 | 3, _, a, b, c, d, ..]) = bytes.strip_prefix(b"\x93NUMPY") {
        let length = u32::from_le_bytes([a, b, c, d]);
        ensure!(length <= LONGEST, "expected a header of at most {LONGEST} bytes, got {length}");
    }
    Ok(())
}

fn element_type(stored: &npyz::DType) -> Option<(DType, Endianness)> {
    let npyz::DType::Plain(plain) = stored else { return None };
    let dtype = match (plain.type_char(), plain.size_field()) {
        (TypeChar::Float, 2) => DType::F16,
        (TypeChar::Float, 4) => DType::F32,
        (TypeChar::Float, 8) => DType::F64,
        (TypeChar::Int, 1) => DType::I8,
        (TypeChar::Uint, 1) => DType::U8,
        (TypeChar::Int, 2) => DType::I16,
        (TypeChar::Uint, 2) => DType::U16,
        (TypeChar::Int, 4) => DType::I32,
        (TypeChar::Int, 8) => DType::I64,
        (TypeChar::Bool, 1) => DType::Bool,
        _ => return None,
    };
    Some((dtype, plain.endianness()))
}

/// The elements of a tensor whose bytes really have these strides.
fn row_major(stored: &Tensor, strides: &[u64]) -> Vec<u8> {
    let size = stored.dtype().size();
    let element = |mut position: usize| {
        let mut offset = 0;
        for (&length, &stride) in stored.shape().iter().zip(strides).rev() {
            offset += position % length * stride as usize;
            position /= length;
        }
        &stored.bytes()[offset * size..][..size]
    };
    (0..stored.len()).flat_map(element).copied().collect()
}
