//! Runs the statements of a file, which builds its graph.

mod arguments;
mod control;
mod expression;
mod fixed;
mod indexing;
mod item;
mod locations;
mod ops;
mod scan;
mod suggestion;

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use self::item::Item;
pub(super) use self::locations::Lines;
use super::error::{At, Parsed};
use super::syntax::{
    Callee, Data, Expression, File, Form, Function, Name, Role, Statement, Target, TypeExpression,
};
use crate::aliases::Aliases;
use crate::{
    Builder, Comparison, Dim, Graph, Location, LocationGuard, Op, Result, Tensor, Tensors, Type,
    invalid,
};

pub(super) fn graph(
    file: &File,
    lines: Lines,
    load: &mut dyn FnMut(&str) -> Result<Tensors>,
) -> Parsed<Graph> {
    let stored = file.weights.as_ref().map(|name| load(&name.item).at(name.span)).transpose()?;
    let globals = Globals { functions: &file.functions, dims: open_dims(file), stored, lines };
    check_declared_once(file)?;
    let builder = Builder::new();
    Scope::new(&globals, &builder, Depth::default()).run(&file.statements)?;
    let mut graph = builder.finish().at(Default::default())?;
    let mut aliases = Aliases::of(&graph);
    for (input, output) in &file.aliases {
        aliases.declare(&input.item, &output.item).at(input.span)?;
    }
    graph.aliases = aliases.into_positions();
    if !file.has_annotations {
        locations::infer_directions(&mut graph, false);
    }
    Ok(graph)
}

/// The names that stand alone as an axis of some input.
fn open_dims(file: &File) -> HashSet<&str> {
    let axes = file.statements.iter().flat_map(|statement| match statement {
        Statement::Input(_, ty) => &ty.shape[..],
        _ => &[],
    });
    axes.filter_map(|axis| if let Form::Name(name) = &axis.item { Some(&**name) } else { None })
        .collect()
}

/// The verifier checks this too, but knows no lines.
fn check_declared_once(file: &File) -> Parsed<()> {
    let mut seen = HashSet::new();
    for statement in &file.statements {
        let (kind, name) = match statement {
            Statement::Input(name, _) | Statement::Constant { name, role: Role::Weight, .. } => {
                ("an input or a weight", name)
            }
            Statement::Constant { name, role: Role::FixedInput, .. } => ("a fixed input", name),
            Statement::Output(name, _) => ("an output", name),
            _ => continue,
        };
        if !seen.insert((kind, &name.item)) {
            return Err(invalid!("there is already {kind} called `{}`", name.item)).at(name.span);
        }
    }
    Ok(())
}

struct Globals<'s> {
    functions: &'s [Function],
    dims: HashSet<&'s str>,
    stored: Option<Tensors>,
    lines: Lines,
}

/// The names of the file, of one call of a function, or of one scan body.
struct Scope<'s, 'b> {
    globals: &'s Globals<'s>,
    builder: &'b Builder,
    names: HashMap<&'s str, Item<'b>>,
    /// The scope around a scan body.
    outer: Option<&'b Scope<'s, 'b>>,
    /// The outer tensors that a scan body has mentioned, in the order of their inputs.
    shared: Vec<&'s str>,
    /// The computed dims, whose names tensors may have too.
    dims: HashMap<&'s str, Dim>,
    /// Within a branch or a loop: each name that it has bound, and what that stood for.
    shadowed: Option<Vec<(&'s str, Option<Item<'b>>)>>,
    depth: Depth,
}

/// Bodies are counted apart, so that the deepest body has room for brackets.
#[derive(Clone, Copy, Default)]
struct Depth {
    brackets: usize,
    bodies: usize,
}

impl<'s, 'b> Scope<'s, 'b> {
    fn new(globals: &'s Globals<'s>, builder: &'b Builder, depth: Depth) -> Self {
        let (names, outer, shared, dims, shadowed) = Default::default();
        Self { globals, builder, names, outer, shared, dims, shadowed, depth }
    }

    fn run(&mut self, statements: &'s [Statement]) -> Parsed<()> {
        statements.iter().try_for_each(|statement| self.statement(statement))
    }

    fn statement(&mut self, statement: &'s Statement) -> Parsed<()> {
        match statement {
            Statement::Input(name, ty) => {
                let op = Op::Input { name: name.item.clone(), ty: self.ty(ty)? };
                self.bind(name, Item::Tensor(self.builder.add(op, &[]).at(name.span)?[0]))
            }
            Statement::Constant { name, ty, role, data } => {
                let (ty, builder) = (self.ty(ty)?, self.builder);
                let tensor = self.tensor_data(name, &ty, data)?;
                let value = match role {
                    Role::Weight => builder.weight(&name.item, tensor),
                    Role::Constant => builder.constant(tensor),
                    Role::FixedInput => {
                        builder.fix_input(&name.item, tensor);
                        return Ok(());
                    }
                };
                builder.status().at(name.span)?;
                self.bind(name, Item::Tensor(value))
            }
            Statement::Require { left, relation, right, reason } => {
                let (left, right) = (self.dim(left)?, self.dim(right)?);
                let right = match relation.item {
                    Comparison::Le => left.least(right),
                    Comparison::Ge => left.greatest(right),
                    _ => right,
                };
                self.builder.require(&left, &right, reason).at(relation.span)
            }
            Statement::Output(name, value) => {
                let _at = self.at(value, None);
                self.tensor(value).map(|value| self.builder.output(&name.item, value))
            }
            Statement::Assign { targets, value, annotation } => {
                let _at = self.at(value, annotation.as_ref());
                self.assign(targets, value)
            }
        }
    }

    /// Locates new ops at the line where `value` begins, unless an annotation names another source.
    fn at(&self, value: &Expression, annotation: Option<&Location>) -> LocationGuard<'b> {
        let mut location = annotation.cloned().unwrap_or_default();
        location.source.get_or_insert_with(|| self.globals.lines.source(value.span));
        self.builder.at(location)
    }

    fn assign(&mut self, targets: &'s [Target], value: &'s Expression) -> Parsed<()> {
        if let (Form::Call(Callee::Op(op), arguments), [Target { name: Some(name), ty: None }]) =
            (&value.item, targets)
            && op == "size"
        {
            let dim = self.size(&name.item, arguments, value.span)?;
            self.dims.insert(&name.item, dim.clone());
            let is_tensor = matches!(self.find(&name.item), Some(Item::Tensor(_)));
            return if is_tensor { Ok(()) } else { self.bind(name, Item::Fixed(dim.into())) };
        }
        let items = self.results_for(targets, value, expression::Place::Operand)?;
        if items.len() != targets.len() {
            let (results, names) = (items.len(), targets.len());
            let error = invalid!("expected a name for each of {results} results, got {names}");
            return Err(error).at(value.span);
        }
        for (target, mut item) in targets.iter().zip(items) {
            if let Some(written) = &target.ty {
                let (wanted, span) = (self.ty(written)?, written.dtype.span);
                let tensor = item.into_tensor(self.builder, Some(wanted.dtype)).at(span)?;
                if tensor.ty() != wanted {
                    return Err(invalid!("expected {wanted}, got {}", tensor.ty())).at(span);
                }
                item = Item::Tensor(tensor);
            }
            if let Some(name) = &target.name {
                self.bind(name, item)?;
            }
        }
        Ok(())
    }

    fn bind(&mut self, name: &'s Name, item: Item<'b>) -> Parsed<()> {
        // Such a list could double in size with each line.
        if item.is_nested_list() {
            return Err(invalid!("a name cannot stand for a list of lists")).at(name.span);
        }
        if let Item::Tensor(tensor) = item {
            tensor.labelled(&name.item);
        }
        let earlier = self.names.insert(&name.item, item);
        self.shadowed.iter_mut().for_each(|log| log.push((&name.item, earlier.clone())));
        Ok(())
    }

    /// What `name` stands for, here or around a scan body.
    fn find(&self, name: &str) -> Option<&Item<'b>> {
        self.names.get(name).or_else(|| self.outer?.find(name))
    }

    fn ty(&mut self, written: &'s TypeExpression) -> Parsed<Type> {
        let span = written.dtype.span;
        let dtype = self.dtype_item(&written.dtype)?.as_dtype();
        let shape: Vec<_> = written.shape.iter().map(|length| self.dim(length)).try_collect()?;
        fixed::check_shape(&shape).at(span)?;
        let ty = Type { dtype: dtype.at(span)?, shape };
        ty.check_limits().at(span).map(|()| ty)
    }

    fn tensor_data(&mut self, name: &Name, ty: &Type, data: &'s Data) -> Parsed<Tensor> {
        let key = match data {
            Data::Inline(values) => return fixed::tensor(ty, &self.fixed(values)?).at(values.span),
            Data::Stored(key) => key,
        };
        let stored = self.globals.stored.as_ref().ok_or_else(|| {
            invalid!("`{}` needs `= [values]`, or a line `weights \"file\"`", name.item)
        });
        let found = stored.and_then(|stored| match stored.get(key) {
            Some(tensor) if tensor.ty() == *ty => Ok(tensor.clone()),
            Some(other) => Err(invalid!("expected {ty}, but the weights file has {}", other.ty())),
            None => Err(invalid!("the weights file has no tensor `{key}`")),
        });
        found.at(name.span)
    }
}
