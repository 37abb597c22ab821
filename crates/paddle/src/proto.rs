//! The fields of Paddle's framework.proto that an inference model needs.

use prost::Message;

/// The `kind` of a [`VarType`].
pub const DENSE_TENSOR: i32 = 7;

#[derive(Clone, PartialEq, Message)]
pub struct ProgramDesc {
    #[prost(message, repeated, tag = "1")]
    pub blocks: Vec<BlockDesc>,
    #[prost(message, optional, tag = "4")]
    pub version: Option<Version>,
}

/// Such as 2004001 for 2.4.1, or 0 for a development build.
#[derive(Clone, PartialEq, Message)]
pub struct Version {
    #[prost(int64, tag = "1")]
    pub version: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct BlockDesc {
    #[prost(message, repeated, tag = "3")]
    pub vars: Vec<VarDesc>,
    #[prost(message, repeated, tag = "4")]
    pub ops: Vec<OpDesc>,
}

/// Counts a program's ops at next to no cost in memory.
#[derive(Clone, PartialEq, Message)]
pub struct ProgramOutline {
    #[prost(message, required, tag = "1")]
    pub blocks: BlockOutline,
}

#[derive(Clone, PartialEq, Message)]
pub struct BlockOutline {
    #[prost(message, repeated, tag = "4")]
    pub ops: Vec<()>,
}

#[derive(Clone, PartialEq, Message)]
pub struct VarDesc {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, required, tag = "2")]
    pub r#type: VarType,
    #[prost(bool, tag = "3")]
    pub persistable: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct VarType {
    #[prost(int32, tag = "1")]
    pub kind: i32,
    #[prost(message, optional, tag = "3")]
    pub dense_tensor: Option<DenseTensorDesc>,
}

#[derive(Clone, PartialEq, Message)]
pub struct DenseTensorDesc {
    #[prost(message, required, tag = "1")]
    pub tensor: TensorDesc,
}

#[derive(Clone, PartialEq, Message)]
pub struct TensorDesc {
    #[prost(int32, required, tag = "1")]
    pub data_type: i32,
    #[prost(int64, repeated, packed = "false", tag = "2")]
    pub dims: Vec<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct OpDesc {
    #[prost(message, repeated, tag = "1")]
    pub inputs: Vec<Slot>,
    #[prost(message, repeated, tag = "2")]
    pub outputs: Vec<Slot>,
    #[prost(string, tag = "3")]
    pub r#type: String,
    #[prost(message, repeated, tag = "4")]
    pub attrs: Vec<Attr>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Slot {
    #[prost(string, tag = "1")]
    pub parameter: String,
    #[prost(string, repeated, tag = "2")]
    pub arguments: Vec<String>,
}

/// One field beside the name is set, or none for an empty list.
#[derive(Clone, PartialEq, Message)]
pub struct Attr {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(int32, optional, tag = "3")]
    pub i: Option<i32>,
    #[prost(float, optional, tag = "4")]
    pub f: Option<f32>,
    #[prost(bytes = "vec", optional, tag = "5")]
    pub s: Option<Vec<u8>>,
    #[prost(int32, repeated, tag = "6")]
    pub ints: Vec<i32>,
    #[prost(float, repeated, tag = "7")]
    pub floats: Vec<f32>,
    #[prost(bool, optional, tag = "10")]
    pub b: Option<bool>,
    #[prost(bool, repeated, tag = "11")]
    pub bools: Vec<bool>,
    #[prost(int64, optional, tag = "13")]
    pub l: Option<i64>,
    #[prost(int64, repeated, tag = "15")]
    pub longs: Vec<i64>,
    #[prost(double, repeated, tag = "16")]
    pub float64s: Vec<f64>,
    #[prost(string, optional, tag = "17")]
    pub var_name: Option<String>,
    #[prost(string, repeated, tag = "18")]
    pub vars_name: Vec<String>,
    #[prost(double, optional, tag = "19")]
    pub float64: Option<f64>,
    #[prost(message, optional, tag = "20")]
    pub scalar: Option<Scalar>,
    #[prost(message, repeated, tag = "21")]
    pub scalars: Vec<Scalar>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Scalar {
    #[prost(bool, optional, tag = "2")]
    pub b: Option<bool>,
    #[prost(int64, optional, tag = "3")]
    pub i: Option<i64>,
    #[prost(double, tag = "4")]
    pub r: f64,
}
