//! What the reader of an op sees of it.
//!
//! An attribute's key may list the names that it has had, as `perm|axis`. Attributes that no reader
//! asks for are ignored, since Paddle saves dozens that only steer its own kernels.

use std::fmt::Display;

use gradfuse_import::fold::Reach;
use gradfuse_import::ops::flattened;
use gradfuse_import::{Context, SourceNode};
use gradfuse_ir::{DType, Error, Result, Scalar, Tensor, Tracer, ensure, invalid, resolve_axis};
use itertools::Itertools;

use crate::import::Scope;
use crate::program::{Operand, Operation, Value, dtype_of_code, dtype_of_name};

pub(crate) struct Node<'a, 'b> {
    pub scope: &'a Scope<'a, 'b>,
    pub operation: &'a Operation,
}

impl<'b> SourceNode<'b> for Node<'_, 'b> {
    fn context(&self) -> &Context<'_, 'b> {
        self.scope.context
    }

    fn place(&self) -> &dyn Display {
        self.operation
    }

    fn input_name(&self, position: usize) -> Option<&str> {
        match self.operation.operands.get(position)? {
            Operand::Absent => None,
            Operand::Values(names) => names.first().map(String::as_str),
            Operand::Literal(name, _) => Some(name),
        }
    }

    /// A list of tensors, as a shape may be, becomes one vector.
    fn optional_input(&self, position: usize) -> Result<Option<Tracer<'b>>> {
        if let Some(Operand::Literal(name, value)) = self.operation.operands.get(position) {
            let numbers = numbers(value).ok_or_else(|| mistyped(name, "numbers", value))?;
            let is_float = numbers.iter().any(|it| matches!(it, Scalar::Float(_)));
            let dtype = if is_float { DType::F64 } else { DType::I64 };
            let tensor = Tensor::from_values(dtype, &[numbers.len()], numbers)?;
            return Ok(Some(self.builder().constant(tensor)));
        }
        match &self.tensors(position)?[..] {
            [] => Ok(None),
            &[only] => Ok(Some(only)),
            parts => {
                ensure!(
                    parts.iter().all(|it| it.dtype().is_integer()),
                    "expected one tensor, got a list"
                );
                let parts = parts.iter().map(|&it| flattened(it).cast(DType::I64)).collect_vec();
                self.builder().concat(&parts, 0).map(Some)
            }
        }
    }
}

impl<'b> Node<'_, 'b> {
    /// An operand that is a list of tensors.
    pub fn tensors(&self, position: usize) -> Result<Vec<Tracer<'b>>> {
        match self.operation.operands.get(position) {
            Some(Operand::Values(names)) => names.iter().map(|it| self.scope.tracer(it)).collect(),
            _ => Ok(Vec::new()),
        }
    }

    /// An operand that is one number, with rank 0. The rewrites see more in a literal.
    pub fn scalar(&self, position: usize, dtype: DType) -> Result<Tracer<'b>> {
        let known = self.fold(position, Reach::Literals)?.filter(|it| it.assumptions.is_empty());
        match known.and_then(|it| it.elements.iter().exactly_one().ok()?.fixed()) {
            Some(number) => Ok(self.builder().scalar(number, dtype)),
            None => Ok(self.input(position)?.reshape(&[]).cast(dtype)),
        }
    }

    /// An operand that is an axis of a tensor of this rank.
    pub fn axis_at(&self, position: usize, rank: usize) -> Result<usize> {
        resolve_axis(self.number(position)?.as_i64(), rank)
    }

    pub fn axis(&self, key: &str, default: i64, rank: usize) -> Result<usize> {
        resolve_axis(self.int(key, default)?, rank)
    }

    pub fn has(&self, key: &str) -> bool {
        self.attribute(key).is_some()
    }

    pub fn int(&self, key: &str, default: i64) -> Result<i64> {
        Ok(self.single(key)?.map_or(default, Scalar::as_i64))
    }

    pub fn flag(&self, key: &str, default: bool) -> Result<bool> {
        Ok(self.single(key)?.map_or(default, Scalar::is_true))
    }

    pub fn float(&self, key: &str, default: f64) -> Result<f64> {
        Ok(self.single(key)?.map_or(default, Scalar::as_f64))
    }

    /// Empty if it is absent.
    pub fn ints(&self, key: &str) -> Result<Vec<i64>> {
        Ok(self.several(key)?.into_iter().map(Scalar::as_i64).collect())
    }

    pub fn single(&self, key: &str) -> Result<Option<Scalar>> {
        let Some(value) = self.attribute(key) else { return Ok(None) };
        let only = numbers(value).and_then(|it| it.into_iter().exactly_one().ok());
        only.map(Some).ok_or_else(|| mistyped(key, "one number", value))
    }

    pub fn several(&self, key: &str) -> Result<Vec<Scalar>> {
        let Some(value) = self.attribute(key) else { return Ok(Vec::new()) };
        numbers(value).ok_or_else(|| mistyped(key, "numbers", value))
    }

    pub fn text<'s>(&'s self, key: &str, default: &'s str) -> Result<&'s str> {
        match self.attribute(key) {
            None => Ok(default),
            Some(Value::Text(text)) => Ok(text),
            Some(other) => Err(mistyped(key, "text", other)),
        }
    }

    /// `None` if it is absent or undefined.
    pub fn dtype(&self, key: &str) -> Result<Option<DType>> {
        match self.attribute(key) {
            None | Some(Value::Int(-1)) => Ok(None),
            Some(Value::Text(name)) if name.starts_with("Undefined") => Ok(None),
            Some(Value::Text(name)) => dtype_of_name(name).map(Some),
            Some(&Value::Int(code)) => dtype_of_code(code).map(Some),
            Some(other) => Err(mistyped(key, "a dtype", other)),
        }
    }

    /// Whether its layout is such as NHWC.
    pub fn has_channels_last(&self) -> Result<bool> {
        let layout = self.text("data_format|data_layout", "NCHW")?;
        Ok(layout.len() > 2 && layout.ends_with('C'))
    }

    fn attribute(&self, key: &str) -> Option<&Value> {
        key.split('|').find_map(|name| self.operation.attributes.get(name))
    }
}

fn numbers(value: &Value) -> Option<Vec<Scalar>> {
    let number = |value: &Value| match *value {
        Value::Int(int) => Some(Scalar::Int(int)),
        Value::Float(float) => Some(Scalar::Float(float)),
        Value::Text(_) | Value::List(_) => None,
    };
    match value {
        Value::List(items) => items.iter().map(number).collect(),
        single => Some(vec![number(single)?]),
    }
}

fn mistyped(key: &str, wanted: &str, value: &Value) -> Error {
    invalid!("the attribute `{key}` must be {wanted}, got {value:?}")
}
