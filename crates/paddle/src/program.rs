//! A program in the form that both formats are read into.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use gradfuse_import::OpCounts;
use gradfuse_ir::limits::MAX_RANK;
use gradfuse_ir::{DType, Dim, Error, Result, Type};

use crate::ops::Entry;

#[derive(Default)]
pub struct Program {
    pub inputs: Vec<(String, Stated)>,
    /// Each name with its value.
    pub outputs: Vec<(String, String)>,
    /// In the order of the weights' file.
    pub parameters: BTreeMap<String, Stated>,
    pub operations: Vec<Operation>,
    /// Before Paddle 2.5, a single number had the shape `[1]`.
    pub lacks_scalars: bool,
}

/// A declared type. A negative length is open.
#[derive(Clone)]
pub struct Stated {
    pub dtype: Result<DType>,
    pub dims: Vec<i64>,
}

pub struct Operation {
    /// What the file calls the op.
    pub kind: String,
    /// What tells it from the others of its kind.
    pub label: String,
    pub entry: Option<&'static Entry>,
    pub operands: Vec<Operand>,
    /// Lists are spread out. A name may be given a new value.
    pub results: Vec<String>,
    pub attributes: Attributes,
    /// Whether its first result replaces its first operand.
    pub is_in_place: bool,
    /// A part of it that would change its meaning, and that no entry reads.
    pub unknown_part: Option<String>,
}

pub enum Operand {
    Absent,
    Values(Vec<String>),
    /// An attribute, which other versions of Paddle have as an operand.
    Literal(&'static str, Value),
}

pub type Attributes = HashMap<String, Value>;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// Also a bool.
    Int(i64),
    Float(f64),
    Text(String),
    List(Vec<Value>),
}

impl Program {
    pub fn op_counts(&self) -> OpCounts {
        let mut counts = OpCounts::default();
        for Operation { kind, label, entry, .. } in &self.operations {
            *counts.by_op.entry(kind.clone()).or_default() += 1;
            if entry.is_none() {
                counts.unsupported.entry(kind.clone()).or_insert(format!("first at `{label}`"));
            }
        }
        counts
    }
}

impl Stated {
    /// The type of the input `name`, with a symbol for each open length.
    pub fn of_input(&self, name: &str) -> Result<Type> {
        check_rank(self.dims.len())?;
        let dim = |(axis, &length): (usize, &i64)| match length {
            0.. => Dim::from(length),
            _ => Dim::symbol(&format!("{name}_{axis}")),
        };
        Ok(Type::new(self.dtype.clone()?, self.dims.iter().enumerate().map(dim)))
    }
}

pub fn check_rank(rank: usize) -> Result<()> {
    if rank > MAX_RANK {
        return Err(Error::Limit(format!("rank {rank} is past the limit of {MAX_RANK}")));
    }
    Ok(())
}

impl Operation {
    /// The names of the values that it reads.
    pub fn reads(&self) -> impl Iterator<Item = &String> {
        self.operands.iter().flat_map(|operand| match operand {
            Operand::Values(names) => &names[..],
            Operand::Absent | Operand::Literal(..) => &[],
        })
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} `{}`", self.kind, self.label)
    }
}

/// Weights that get other shapes.
#[derive(Default)]
pub struct Resizing {
    pub shapes: HashMap<String, Vec<i64>>,
    /// Each old length with its new one.
    lengths: HashMap<i64, i64>,
}

impl Resizing {
    pub fn note(&mut self, name: &str, old: &[usize], new: &[usize]) {
        let [old, new] = [old, new].map(|it| Vec::from_iter(it.iter().map(|&it| it as i64)));
        if old != new {
            self.lengths.extend(old.into_iter().zip(new.clone()).filter(|(old, new)| old != new));
            self.shapes.insert(name.into(), new);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.shapes.is_empty()
    }

    /// Updates the declared shape of a value that depends on the weights.
    pub fn follow(&self, dims: &mut [i64]) {
        if let Some(length) = dims.iter_mut().rfind(|it| self.lengths.contains_key(it)) {
            *length = self.lengths[length];
        }
    }
}

/// Each dtype's code in protobuf, its name in an attribute, and that in a PIR type.
const DTYPES: [(DType, i32, &str, &str); 10] = [
    (DType::Bool, 0, "bool", "0.t_bool"),
    (DType::I16, 1, "int16", "0.t_i16"),
    (DType::I32, 2, "int32", "0.t_i32"),
    (DType::I64, 3, "int64", "0.t_i64"),
    (DType::F16, 4, "float16", "0.t_f16"),
    (DType::F32, 5, "float32", "0.t_f32"),
    (DType::F64, 6, "float64", "0.t_f64"),
    (DType::U8, 20, "uint8", "0.t_ui8"),
    (DType::I8, 21, "int8", "0.t_i8"),
    (DType::BF16, 22, "bfloat16", "0.t_bf16"),
];

pub fn dtype_of_code(code: i64) -> Result<DType> {
    let found = DTYPES.iter().find(|it| i64::from(it.1) == code);
    found.map(|it| it.0).ok_or_else(|| unknown_dtype(code))
}

pub fn dtype_of_name(name: &str) -> Result<DType> {
    let found = DTYPES.iter().find(|it| it.2 == name || it.3 == name);
    found.map(|it| it.0).ok_or_else(|| unknown_dtype(name))
}

pub fn code_of(dtype: DType) -> i32 {
    DTYPES.iter().find(|it| it.0 == dtype).expect("a weight keeps the dtype that it was read in").1
}

fn unknown_dtype(name: impl fmt::Display) -> Error {
    Error::Unsupported(format!("the element type {name} is not supported"))
}
