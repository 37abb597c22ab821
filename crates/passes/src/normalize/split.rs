//! Loop splitting, where a reshape divides a loop evenly, as a group norm does its channels. That
//! removes the division, and lines the nest up with those on the other side of the reshape.
//!
//! ```text
//! for c < 64 { .. mean[c / 8] }      for g < 8, j < 8 { .. mean[g] }
//! ```

use gradfuse_ir::{Atom, Dim, Index};

use super::update_matmuls;
use crate::loop_ir::{Context, LoopProgram, Nest, Role};
use crate::target::MachineModel;

pub(crate) fn split_loops(program: &mut LoopProgram, machine: &MachineModel) {
    // A shorter innermost loop would spoil the nest's vectors.
    let shortest_inner = machine.vector_lanes / 2;
    program.update_nests(|nest, context| {
        while let Some(division) = divided_in_loads(nest, shortest_inner, context) {
            let value = split(&mut nest.loops, division, context);
            nest.substitute(&[value]);
        }
    });
    update_matmuls(program, |matmul, context| {
        while let Some(division) =
            matmul.operand_dims(context).iter().find_map(|dim| divided_loop(dim, &matmul.k, 1))
        {
            let value = split(&mut matmul.k, division, context);
            matmul.substitute(&[value]);
        }
    });
}

/// The position of a loop, and the length of the runs that it is divided into.
type Division = (usize, Dim);

/// Gives the loop that is gone, with what takes its place.
pub(crate) fn split(
    loops: &mut Vec<Index>,
    (position, run): Division,
    context: &mut Context,
) -> (Index, Dim) {
    let whole = loops[position].clone();
    let parts = [whole.extent.floor_div(&run), run.clone()].map(|extent| context.index(extent));
    let value = run * &parts[0] + &parts[1];
    loops.splice(position..=position, parts);
    (whole, value)
}

fn divided_in_loads(nest: &Nest, shortest_inner: i64, context: &Context) -> Option<Division> {
    let search = |dim: &Dim| divided_loop(dim, &nest.loops, shortest_inner);
    nest.loads().find_map(|access| match context.buffer(access.buffer).role {
        Role::Input(_) | Role::Constant(_) => search(&context.offset(access)),
        _ => access.index.iter().find_map(search),
    })
}

pub(crate) fn divided_loop(dim: &Dim, loops: &[Index], shortest_inner: i64) -> Option<Division> {
    let mut found = None;
    dim.for_each_atom(|atom| {
        let Atom::Div(dividend, run) = atom else { return };
        let Some(position) = loops.iter().position(|index| Dim::from(index) == *dividend) else {
            return;
        };
        let is_short = run.as_constant().is_some_and(|run| run < shortest_inner);
        // A loop of one run would come out as it was, and be split for ever.
        let runs = loops[position].extent.exact_div(run);
        let divides = !run.has_indices() && runs.is_some_and(|runs| !runs.is(1));
        if divides && !(is_short && position + 1 == loops.len()) {
            found.get_or_insert((position, run.clone()));
        }
    });
    found
}
