//! `inference.json`: Paddle 3's PIR, in which values have numbers and operands have positions.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use gradfuse_import::check_node_count;
use gradfuse_ir::{Error, Result, ensure, invalid};
use itertools::Itertools;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value as Json;

use crate::ops;
use crate::program::{
    Attributes, Operand, Operation, Program, Resizing, Stated, Value, dtype_of_name,
};

const OPS: &str = "/program/regions/0/blocks/0/ops";

#[derive(Deserialize)]
struct File<O> {
    program: Module<O>,
}

#[derive(Deserialize)]
struct Module<O> {
    regions: [Region<O>; 1],
}

#[derive(Deserialize)]
struct Region<O> {
    blocks: [Block<O>; 1],
}

#[derive(Deserialize)]
struct Block<O> {
    ops: Vec<O>,
}

#[derive(Deserialize)]
struct Op {
    /// A dialect's number, a dot and a name, or `p` for a parameter.
    #[serde(rename = "#")]
    name: String,
    #[serde(rename = "A", default)]
    attributes: Vec<Json>,
    #[serde(rename = "I", default)]
    operands: Vec<Port>,
    #[serde(rename = "O", default)]
    results: Json,
    #[serde(rename = "OA", default)]
    result_attributes: Vec<Json>,
}

#[derive(Deserialize)]
struct Port {
    /// 0 for an operand that is left out.
    #[serde(rename = "%")]
    id: i64,
    #[serde(rename = "TT", default)]
    ty: Json,
}

#[derive(Default)]
struct Parser {
    program: Program,
    /// The tensors that each value stands for: one, or those of a list.
    values: HashMap<i64, Vec<String>>,
    /// Each with its column.
    fetched: Vec<(i64, String, String)>,
}

pub fn parse(text: &[u8]) -> Result<Program> {
    check_node_count(ops_of::<IgnoredAny>(text)?.len())?;
    let mut parser = Parser::default();
    for (position, op) in ops_of::<Op>(text)?.into_iter().enumerate() {
        parser.add(&op).map_err(|error| error.context(format!("op {position}, `{}`", op.name)))?;
    }
    let fetched = parser.fetched.into_iter().sorted_by_key(|it| it.0);
    Ok(Program { outputs: fetched.map(|it| (it.1, it.2)).collect(), ..parser.program })
}

fn ops_of<O: for<'a> Deserialize<'a>>(text: &[u8]) -> Result<Vec<O>> {
    let File { program: Module { regions: [Region { blocks: [Block { ops }] }] } } =
        serde_json::from_slice(without_mark(text)).map_err(damaged)?;
    Ok(ops)
}

/// An editor may have added a byte order mark.
fn without_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

fn damaged(error: serde_json::Error) -> Error {
    invalid!("not a Paddle program, or a truncated one: {error}")
}

impl Parser {
    fn add(&mut self, op: &Op) -> Result<()> {
        let ports = match &op.results {
            Json::Array(ports) => &ports[..],
            Json::Null => &[],
            port => std::slice::from_ref(port),
        };
        let results: Vec<_> = ports.iter().map(Port::deserialize).try_collect().map_err(damaged)?;
        let named = |it: &Json| Some((it["N"].as_str()?.to_owned(), value(&it["AT"])?));
        let attributes: Attributes = op.attributes.iter().filter_map(named).collect();
        let text = |key| match attributes.get(key) {
            Some(Value::Text(text)) => Ok(text.clone()),
            _ => Err(invalid!("the attribute `{key}` is missing")),
        };
        let operands: Vec<_> = op.operands.iter().map(|it| self.tensors(it)).try_collect()?;
        match (&*op.name, &results[..]) {
            ("p", [result]) => {
                let name = op.attributes.get(3).and_then(Json::as_str);
                let name = name.ok_or_else(|| invalid!("it has no name"))?;
                // One that is not persistable, such as an RNN's dropout state, is not stored.
                if op.result_attributes.first().is_none_or(|it| it != 0) {
                    self.program.parameters.insert(name.into(), stated(&result.ty)?);
                }
                self.values.insert(result.id, vec![name.into()]);
            }
            ("1.data" | "1.feed", [result]) => {
                self.program.inputs.push((text("name")?, stated(&result.ty)?));
                self.values.insert(result.id, vec![text("name")?]);
            }
            ("1.fetch", _) => {
                let column = if let Some(&Value::Int(it)) = attributes.get("col") { it } else { 0 };
                let value = operands.concat().into_iter().exactly_one();
                let value = value.map_err(|_| invalid!("it must fetch one tensor"))?;
                self.fetched.push((column, text("name")?, value));
            }
            // It only keeps a value from being optimised away.
            ("0.shadow_output", []) => {}
            ("0.combine", [result]) => {
                ensure!(operands.iter().all(|it| it.len() == 1), "it must combine tensors");
                self.values.insert(result.id, operands.concat());
            }
            ("0.split", _) => {
                let parts = operands.concat().into_iter().map(|name| vec![name]);
                self.values.extend(results.iter().map(|it| it.id).zip(parts));
            }
            _ => self.add_operation(&op.name, operands, &results, attributes),
        }
        Ok(())
    }

    fn add_operation(
        &mut self,
        name: &str,
        operands: Vec<Vec<String>>,
        results: &[Port],
        attributes: Attributes,
    ) {
        let kind = name.split_once('.').map_or(name, |(_, kind)| kind);
        let plain = kind.trim_end_matches('_');
        let entry = ops::in_pir(plain).filter(|_| name.starts_with("1."));
        let mut operands =
            Vec::from_iter(operands.into_iter().map(|names| match names.is_empty() {
                true => Operand::Absent,
                false => Operand::Values(names),
            }));
        // Earlier versions have some operands as attributes.
        let missing = entry.into_iter().flat_map(|it| it.slots.iter().skip(operands.len()));
        operands.extend(missing.map(|names| ops::literal(names, &attributes)).collect_vec());
        let mut spread = Vec::new();
        for Port { id, ty } in results {
            let names = match ty["D"].as_array().filter(|_| ty["#"] == "0.t_vec") {
                Some(parts) => (0..parts.len()).map(|at| format!("%{id}[{at}]")).collect(),
                None => vec![format!("%{id}")],
            };
            spread.extend(names.clone());
            self.values.insert(*id, names);
        }
        self.program.operations.push(Operation {
            kind: kind.into(),
            label: spread.first().cloned().unwrap_or_default(),
            entry,
            operands,
            results: spread,
            attributes,
            // What these change in place is their statistics, or their dropout's state.
            is_in_place: plain != kind && !plain.ends_with("batch_norm") && plain != "rnn",
            unknown_part: None,
        });
    }

    fn tensors(&self, Port { id, .. }: &Port) -> Result<Vec<String>> {
        let found = if *id == 0 { Some(Vec::new()) } else { self.values.get(id).cloned() };
        found.ok_or_else(|| invalid!("no earlier op gives %{id}"))
    }
}

fn stated(ty: &Json) -> Result<Stated> {
    let (dtype, dims) = (ty["D"][0]["#"].as_str(), Vec::deserialize(&ty["D"][1]).ok());
    let (dtype, dims) = dtype.zip(dims).ok_or_else(|| invalid!("its result is no dense tensor"))?;
    Ok(Stated { dtype: dtype_of_name(dtype), dims })
}

/// An attribute is an object with its data under `D`. JSON has no infinities, so those are under `VD`.
fn value(json: &Json) -> Option<Value> {
    Some(match json {
        Json::Object(_) if let Some(text) = json["VD"].as_str() => Value::Float(text.parse().ok()?),
        // A scalar's data is its dtype and then its value.
        Json::Object(_) if json["#"] == "1.a_scalar" => value(&json["D"][1])?,
        Json::Object(_) => value(&json["D"])?,
        Json::Array(items) => Value::List(items.iter().map(value).collect::<Option<_>>()?),
        Json::Bool(flag) => Value::Int((*flag).into()),
        Json::Number(it) => it.as_i64().map(Value::Int).or(it.as_f64().map(Value::Float))?,
        Json::String(text) => Value::Text(text.clone()),
        Json::Null => return None,
    })
}

/// The program with the declared types that follow from other shapes of some weights.
pub fn resized(text: &[u8], resizing: &Resizing) -> Result<Bytes> {
    let mut file: Json = serde_json::from_slice(without_mark(text)).map_err(damaged)?;
    let mut reached = HashSet::new();
    for op in file.pointer_mut(OPS).and_then(Json::as_array_mut).into_iter().flatten() {
        let weight = op["A"][3].as_str().filter(|_| op["#"] == "p");
        let mut operands = op["I"].as_array().into_iter().flatten();
        if let Some(shape) = weight.and_then(|name| resizing.shapes.get(name)) {
            reached.insert(op["O"]["%"].as_i64());
            if let Some(dims) = op.pointer_mut("/O/TT/D/1") {
                *dims = shape.clone().into();
            }
        } else if operands.any(|it| reached.contains(&it["%"].as_i64())) {
            for result in op["O"].as_array_mut().into_iter().flatten() {
                reached.insert(result["%"].as_i64());
                result.get_mut("TT").into_iter().for_each(|ty| follow(ty, resizing));
            }
        }
    }
    Ok(file.to_string().into())
}

fn follow(ty: &mut Json, resizing: &Resizing) {
    if let Ok(Stated { mut dims, .. }) = stated(ty) {
        resizing.follow(&mut dims);
        ty["D"][1] = dims.into();
    } else if let Some(Json::Array(parts)) = ty.get_mut("D") {
        parts.iter_mut().for_each(|part| follow(part, resizing));
    }
}
