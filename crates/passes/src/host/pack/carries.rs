//! Pads each half of a scan's carry to whole vectors, so that its last vector is stored whole too.
//! The next step loads that at once, and would otherwise wait for the pieces to reach the cache.

use gradfuse_ir::Dim;
use gradfuse_ir::plan::BufferId;

use crate::loop_ir::{Encoding, Item, LoopProgram, Nest, Sink, nests_of};
use crate::target::Host;
use crate::target::host::LANES;

/// Stores may run on to the end of their vector.
pub(in crate::host) const PADDED: Encoding = Encoding("whole vectors");

/// The lanes of the widest vector.
const WIDEST: i64 = 2 * LANES;

pub(crate) fn pad_carries(program: &mut LoopProgram, _: &Host) {
    for kernel in &program.kernels {
        let nests = nests_of(&kernel.body);
        for carry in carries(&kernel.body) {
            let buffer = program.context.buffer_mut(carry);
            let length = buffer.shape.last_mut().expect("a carry has two halves");
            if nests.iter().all(|nest| stores_whole_rows(nest, carry, length))
                && !length.modulo(LANES).is(0)
            {
                *length = length.ceil_div(WIDEST) * WIDEST;
                buffer.encoding = Some(PADDED);
            }
        }
    }
}

fn carries(items: &[Item]) -> Vec<BufferId> {
    let inside = items.iter().flat_map(|item| match item {
        Item::Serial(serial) => [serial.double_buffers.clone(), carries(&serial.body)].concat(),
        Item::Nest(_) | Item::Matmul(_) => Vec::new(),
    });
    inside.collect()
}

/// Whether a nest that writes `carry` does so in one loop along all of its last axis.
fn stores_whole_rows(nest: &Nest, carry: BufferId, length: &Dim) -> bool {
    let mut own =
        nest.stmts.iter().filter(|it| it.sink.target().is_some_and(|to| to.buffer == carry));
    own.all(|stmt| match (&stmt.sink, &nest.loops[..]) {
        (Sink::Store(to), [only]) => {
            only.extent == *length && to.index.last() == Some(&only.into())
        }
        _ => false,
    })
}
