//! The attributes of a node, each read as the type that its op expects.

use gradfuse_ir::{Attribute, Result, Tensor, ensure, invalid, resolve_axis};
use prost::Message;

use super::Node;
use super::subgraph::Subgraph;
use crate::proto::{AttributeProto, AttributeType, GraphProto};

pub(crate) type Setting = (&'static str, Attribute);

/// The type of an attribute. ONNX holds a flag as an integer.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Flag,
    Int,
    Ints,
    Float,
    Text,
}

impl AttributeProto {
    pub(crate) fn graph(&self) -> Result<GraphProto> {
        let graph = GraphProto::decode(self.g.clone());
        graph.map_err(|error| invalid!("the subgraph `{}` is damaged: {error}", self.name))
    }
}

impl<'a, 'b> Node<'a, 'b> {
    /// The attribute `axis`, for an operand of this rank.
    pub fn axis(&self, default: i64, rank: usize) -> Result<usize> {
        resolve_axis(self.int("axis")?.unwrap_or(default), rank)
    }

    pub fn int(&self, name: &'static str) -> Result<Option<i64>> {
        Ok(self.attribute(name, AttributeType::Int)?.map(|attribute| attribute.i))
    }

    pub fn required_int(&self, name: &'static str) -> Result<i64> {
        self.int(name)?.ok_or_else(|| invalid!("the attribute `{name}` is missing"))
    }

    pub fn flag(&self, name: &'static str, default: bool) -> Result<bool> {
        Ok(self.int(name)?.map_or(default, |number| number != 0))
    }

    pub fn ints(&self, name: &'static str) -> Result<Option<Vec<i64>>> {
        Ok(self.attribute(name, AttributeType::Ints)?.map(|attribute| attribute.ints.clone()))
    }

    pub fn required_ints(&self, name: &'static str) -> Result<Vec<i64>> {
        self.ints(name)?.ok_or_else(|| invalid!("the attribute `{name}` is missing"))
    }

    pub fn tensor(&self, name: &'static str) -> Result<Option<Tensor>> {
        let tensor = self.attribute(name, AttributeType::Tensor)?.and_then(|it| it.t.as_ref());
        tensor.map(|tensor| self.scope.shared.tensors.read(tensor)).transpose()
    }

    pub fn subgraph(&self, name: &'static str) -> Result<Subgraph<'a, 'b>> {
        let attribute = self.attribute(name, AttributeType::Graph)?;
        let attribute = attribute.ok_or_else(|| invalid!("the attribute `{name}` is missing"))?;
        Ok(Subgraph { scope: self.scope, owner: self.proto, name, graph: attribute.graph()? })
    }

    /// Those of these attributes that the node sets, for a composite op that has the same ones.
    pub fn settings(&self, kinds: &[(&'static str, Kind)]) -> Result<Vec<Setting>> {
        let mut settings = Vec::new();
        for &(name, kind) in kinds {
            let is_set = self.proto.attribute.iter().any(|attribute| attribute.name == name);
            let value = match kind {
                Kind::Flag => self.flag(name, false)?.into(),
                Kind::Int => self.int(name)?.into(),
                Kind::Ints => self.ints(name)?.into(),
                Kind::Float => self.float(name, 0.0)?.into(),
                Kind::Text => self.text(name, "")?.into(),
            };
            settings.extend(is_set.then_some((name, value)));
        }
        Ok(settings)
    }

    pub fn float(&self, name: &'static str, default: f32) -> Result<f64> {
        Ok(self.optional_float(name)?.unwrap_or(default.into()))
    }

    pub fn optional_float(&self, name: &'static str) -> Result<Option<f64>> {
        Ok(self.attribute(name, AttributeType::Float)?.map(|found| found.f.into()))
    }

    pub fn floats(&self, name: &'static str) -> Result<Vec<f64>> {
        let found = self.attribute(name, AttributeType::Floats)?;
        Ok(found.into_iter().flat_map(|it| &it.floats).map(|&it| it.into()).collect())
    }

    pub fn text(&self, name: &'static str, default: &str) -> Result<String> {
        let attribute = self.attribute(name, AttributeType::String)?;
        Ok(attribute.map_or(default.into(), |found| String::from_utf8_lossy(&found.s).into()))
    }

    pub fn texts(&self, name: &'static str) -> Result<Option<Vec<String>>> {
        let texts = self.attribute(name, AttributeType::Strings)?.map(|found| found.strings.iter());
        Ok(texts.map(|texts| texts.map(|text| String::from_utf8_lossy(text).into()).collect()))
    }

    /// Accepts an attribute that changes nothing here.
    pub fn ignore(&self, name: &'static str) {
        self.attributes_read.borrow_mut().push(name);
    }

    fn attribute(
        &self,
        name: &'static str,
        wanted: AttributeType,
    ) -> Result<Option<&'a AttributeProto>> {
        self.attributes_read.borrow_mut().push(name);
        let found = self.proto.attribute.iter().find(|attribute| attribute.name == name);
        let given = found.map_or(wanted, AttributeProto::r#type);
        ensure!(given == wanted, "the attribute `{name}` must be {wanted:?}, got {given:?}");
        Ok(found)
    }
}
