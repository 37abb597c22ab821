//! `inference.pdmodel`: Paddle 2's ProgramDesc, in which variables and operands have names.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use gradfuse_import::check_node_count;
use gradfuse_import::wire::edit_at;
use gradfuse_ir::{Error, Result, invalid};
use itertools::{Itertools, chain};
use prost::{DecodeError, Message};

use crate::ops;
use crate::program::{
    Attributes, Operand, Operation, Program, Resizing, Stated, Value, dtype_of_code,
};
use crate::proto::{self, Attr, DENSE_TENSOR, OpDesc, ProgramDesc, Slot, TensorDesc, VarDesc};

const FIRST_WITH_SCALARS: i64 = 2_005_000;

pub fn parse(text: &[u8]) -> Result<Program> {
    check_node_count(proto::ProgramOutline::decode(text).map_err(damaged)?.blocks.ops.len())?;
    let ProgramDesc { blocks, version } = ProgramDesc::decode(text).map_err(damaged)?;
    let main = blocks.first().ok_or_else(|| invalid!("not a Paddle program: it has no block"))?;
    let lacks_scalars = (1..FIRST_WITH_SCALARS).contains(&version.map_or(0, |it| it.version));
    let mut program = Program { lacks_scalars, ..Program::default() };
    let mut types = HashMap::new();
    for variable in blocks.iter().flat_map(|block| &block.vars) {
        let Some(TensorDesc { data_type, dims }) = tensor_of(variable) else { continue };
        let stated = Stated { dtype: dtype_of_code((*data_type).into()), dims: dims.clone() };
        if variable.persistable {
            program.parameters.insert(variable.name.clone(), stated.clone());
        }
        types.entry(&variable.name).or_insert(stated);
    }
    for name in columns(&main.ops, "feed", |op| &op.outputs) {
        let stated =
            types.get(name).ok_or_else(|| invalid!("input `{name}` is no dense tensor"))?;
        program.inputs.push((name.clone(), stated.clone()));
    }
    let fetched = columns(&main.ops, "fetch", |op| &op.inputs);
    program.outputs = fetched.map(|name| (name.clone(), name.clone())).collect();
    let others = main.ops.iter().filter(|op| op.r#type != "feed" && op.r#type != "fetch");
    program.operations = others.map(operation).collect();
    Ok(program)
}

fn damaged(error: DecodeError) -> Error {
    invalid!("not a Paddle program, or a truncated one: {error}")
}

fn tensor_of(VarDesc { r#type, .. }: &VarDesc) -> Option<&TensorDesc> {
    r#type.dense_tensor.as_ref().filter(|_| r#type.kind == DENSE_TENSOR).map(|it| &it.tensor)
}

fn names(slots: &[Slot]) -> impl Iterator<Item = &String> {
    slots.iter().flat_map(|slot| &slot.arguments)
}

/// The variables that the ops of a kind feed or fetch, in the order of their columns.
fn columns<'p>(
    ops: &'p [OpDesc],
    kind: &str,
    side: fn(&OpDesc) -> &Vec<Slot>,
) -> impl Iterator<Item = &'p String> {
    let column = |op: &&OpDesc| op.attrs.iter().find(|it| it.name == "col").and_then(|it| it.i);
    let chosen = ops.iter().filter(|op| op.r#type == kind).sorted_by_key(column);
    chosen.flat_map(move |op| names(side(op))).unique()
}

/// Puts the operands and the results in the order that the op's entry lists.
fn operation(op: &OpDesc) -> Operation {
    let entry = ops::in_program_desc(&op.r#type);
    let mut attributes: Attributes =
        op.attrs.iter().map(|it| (it.name.clone(), value(it))).collect();
    // A constant's text has all its digits, which its f32 may lack.
    if let Some(Value::Text(text)) = attributes.get("str_value")
        && let Ok(exact) = text.parse().map(Value::Int).or_else(|_| text.parse().map(Value::Float))
    {
        attributes.insert("value".into(), exact);
    }
    let inputs = op.inputs.iter().map(|it| (&*it.parameter, it.arguments.clone()));
    let variables = |it: &Attr| chain(&it.var_name, &it.vars_name).cloned().collect_vec();
    let given = chain(inputs, op.attrs.iter().map(|it| (&*it.name, variables(it))));
    let given = given.filter(|(_, names)| !names.is_empty()).collect_vec();
    let Some(entry) = entry else {
        let operands = given.into_iter().map(|(_, names)| Operand::Values(names)).collect();
        return plain(op, operands, names(&op.outputs).cloned().collect(), attributes);
    };
    let operand = |slot: &Vec<&'static str>| {
        let found = slot.iter().find_map(|name| given.iter().find(|it| it.0 == *name));
        found.map_or_else(|| ops::literal(slot, &attributes), |it| Operand::Values(it.1.clone()))
    };
    let results = entry.results.iter().flat_map(|&name| {
        let slot = op.outputs.iter().find(|it| it.parameter == name && !it.arguments.is_empty());
        slot.map_or(vec![String::new()], |it| it.arguments.clone())
    });
    let mut slots = given.iter().map(|it| it.0);
    let unknown = slots.find(|name| !entry.slots.iter().flatten().contains(name));
    let unknown_part = unknown.or(op.attrs.iter().find(|it| fuses(it)).map(|it| &*it.name));
    let (operands, unknown_part) =
        (entry.slots.iter().map(operand).collect(), unknown_part.map(Into::into));
    Operation {
        entry: Some(entry),
        unknown_part,
        ..plain(op, operands, results.collect(), attributes)
    }
}

fn plain(
    op: &OpDesc,
    operands: Vec<Operand>,
    results: Vec<String>,
    attributes: Attributes,
) -> Operation {
    Operation {
        kind: op.r#type.clone(),
        label: results.first().cloned().unwrap_or_default(),
        entry: None,
        operands,
        results,
        attributes,
        is_in_place: false,
        unknown_part: None,
    }
}

/// Paddle's own optimizer folds other ops into one by such attributes.
fn fuses(attribute: &Attr) -> bool {
    let Attr { name, b, s, ints, .. } = attribute;
    let is_set =
        *b == Some(true) || s.as_ref().is_some_and(|it| !it.is_empty()) || !ints.is_empty();
    name.starts_with("fuse") && is_set
}

fn value(attribute: &Attr) -> Value {
    let Attr { i, f, s, ints, floats, b, bools, l, longs, float64s, float64, .. } = attribute;
    let scalar =
        |it: &proto::Scalar| it.i.or(it.b.map(i64::from)).map_or(Value::Float(it.r), Value::Int);
    let int = i.map(i64::from).or(*l).or(b.map(i64::from)).map(Value::Int);
    let float = f.map(f64::from).or(*float64).map(Value::Float);
    let text = s.as_ref().map(|it| Value::Text(String::from_utf8_lossy(it).into()));
    int.or(float).or(text).or(attribute.scalar.as_ref().map(scalar)).unwrap_or_else(|| {
        let ints = chain!(
            ints.iter().map(|&it| it.into()),
            bools.iter().map(|&it| it.into()),
            longs.clone()
        );
        let floats = chain(floats.iter().map(|&it| it.into()), float64s.clone());
        let scalars = attribute.scalars.iter().map(scalar);
        Value::List(chain!(ints.map(Value::Int), floats.map(Value::Float), scalars).collect())
    })
}

/// The program with the declared types that follow from other shapes of some weights.
pub fn resized(text: &Bytes, resizing: &Resizing) -> Result<Bytes> {
    /// The tags that lead from a program to a variable, and from there to its TensorDesc.
    const VARIABLE: [u32; 2] = [1, 3];
    const TENSOR: [u32; 3] = [2, 3, 1];
    let program = ProgramDesc::decode(&text[..]).map_err(damaged)?;
    let mut reached: HashSet<_> = resizing.shapes.keys().collect();
    for op in program.blocks.iter().flat_map(|block| &block.ops) {
        if names(&op.inputs).any(|name| reached.contains(name)) {
            reached.extend(names(&op.outputs));
        }
    }
    let pieces = edit_at(text, &VARIABLE, &|bytes| {
        let variable = VarDesc::decode(&bytes[..]).map_err(damaged)?;
        let tensor = tensor_of(&variable).filter(|_| reached.contains(&variable.name));
        let Some(mut tensor) = tensor.cloned() else { return Ok(vec![bytes.clone()]) };
        match resizing.shapes.get(&variable.name) {
            Some(shape) => tensor.dims = shape.clone(),
            None => resizing.follow(&mut tensor.dims),
        }
        edit_at(bytes, &TENSOR, &|_| Ok(vec![tensor.encode_to_vec().into()]))
    })?;
    Ok(pieces.concat().into())
}
