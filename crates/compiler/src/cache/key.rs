//! Names a compilation by all that decides its result.
//!
//! The values of weights do not: a program refers to them by position. So they stay unread, and a
//! model that was trained further has the same key.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};

use gradfuse_ir::limits::LARGEST_SETTING;
use gradfuse_ir::{Graph, Identity, Node, Op, Scan, Tensor, moving_op};
use gradfuse_passes::Settings;

pub(super) struct Key<'g> {
    pub digest: blake3::Hash,
    /// All of the graph's, in a fixed order.
    pub constants: Vec<&'g Tensor>,
    /// Those whose values the digest leaves out.
    opaque: Vec<&'g Tensor>,
}

impl<'g> Key<'g> {
    pub fn of(graph: &'g Graph, settings: &Settings) -> Self {
        let mut walk = Walk::default();
        let compiler = (env!("CARGO_PKG_VERSION"), env!("GRADFUSE_SOURCES"));
        (compiler, gradfuse_codegen::llvm_version(), settings).hash(&mut walk.transcript);
        walk.graph(graph);
        let Walk { mut transcript, constants, opaque, adds_windows, .. } = walk;
        if adds_windows {
            opaque.iter().for_each(|weight| weight.is_finite().hash(&mut transcript));
        }
        opaque.iter().for_each(|weight| weight.has_seven_bits().hash(&mut transcript));
        Self { digest: blake3::hash(&transcript.0), constants, opaque }
    }

    /// Gives the result of `work`, and whether that left the opaque weights unread.
    pub fn covers<T>(&self, work: impl FnOnce() -> T) -> (T, bool) {
        let reads = || self.opaque.iter().map(|weight| weight.reads()).sum::<usize>();
        let before = reads();
        (work(), reads() == before)
    }
}

/// Tells graphs apart by what they compute, whatever their files, lines and trained weights.
pub(crate) fn graph_digest(graph: &Graph) -> blake3::Hash {
    let mut walk = Walk { is_outline: true, ..Walk::default() };
    walk.graph(graph);
    blake3::hash(&walk.transcript.0)
}

#[derive(Default)]
struct Walk<'g> {
    transcript: Transcript,
    constants: Vec<&'g Tensor>,
    opaque: Vec<&'g Tensor>,
    first_with_identity: HashMap<Identity, usize>,
    /// A transposed convolution takes more kernels if its filter is not finite.
    adds_windows: bool,
    /// It leaves out sources, and the values of small float weights too.
    is_outline: bool,
}

impl<'g> Walk<'g> {
    fn graph(&mut self, graph: &'g Graph) {
        let inputs: Vec<_> = graph.inputs().collect();
        let outputs: Vec<_> = graph.outputs().collect();
        (graph.node_count(), inputs, outputs, graph.requirements()).hash(&mut self.transcript);
        graph.aliases().hash(&mut self.transcript);
        for id in graph.node_ids() {
            let Node { op, labels, location, types: _ } = graph.node(id);
            (std::mem::discriminant(op), graph.operands(id)).hash(&mut self.transcript);
            // The labels of launches are made of names and locations.
            (!self.is_outline).then_some((labels, location)).hash(&mut self.transcript);
            self.adds_windows |= matches!(op, Op::OverlapAdd(_))
                || matches!(op, Op::Composite(it) if it.name() == "conv_transpose");
            // The hashes of tensors and of graphs are made for tables, and look at a part only.
            match op {
                Op::Constant { name, tensor } => self.constant(name.as_deref(), tensor),
                Op::Scan(Scan { body, steps, carries, sequences, reverse }) => {
                    (steps, carries, sequences, reverse).hash(&mut self.transcript);
                    self.graph(body);
                }
                Op::Control(control) => {
                    control.binds().hash(&mut self.transcript);
                    control.bodies().iter().for_each(|body| self.graph(body));
                }
                Op::Input { .. }
                | Op::Scalar(..)
                | Op::Dim(..)
                | Op::Iota(..)
                | Op::Unary(_)
                | Op::Binary(_)
                | Op::Compare(_)
                | Op::Select
                | Op::Cast(_)
                | Op::Reduce { .. }
                | Op::Scatter { .. }
                | Op::Contract(_)
                | Op::OverlapAdd(_)
                | Op::Check(_)
                | Op::Composite(_)
                | moving_op!() => op.hash(&mut self.transcript),
            }
        }
    }

    fn constant(&mut self, name: Option<&str>, tensor: &'g Tensor) {
        // A program cannot tell tied weights apart, so it serves only models that tie the same.
        let next = self.constants.len();
        let first = self.first_with_identity.entry(tensor.identity()).or_insert(next);
        (name, tensor.dtype(), tensor.shape(), first).hash(&mut self.transcript);
        self.constants.push(tensor);
        let is_left_out =
            tensor.len() > LARGEST_SETTING || (self.is_outline && tensor.dtype().is_float());
        if name.is_some() && is_left_out {
            self.opaque.push(tensor);
        } else {
            blake3::hash(tensor.bytes()).as_bytes().hash(&mut self.transcript);
        }
    }
}

/// Keeps what is hashed, since a `Hasher` gives only 64 bits.
#[derive(Default)]
struct Transcript(Vec<u8>);

impl Hasher for Transcript {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        unreachable!("only the bytes are used")
    }
}

#[cfg(test)]
mod tests {
    use gradfuse_ir::{Builder, CpuLevel, DType, Target, Type};

    use super::*;
    use crate::Model;

    const HOST: Target = Target::Cpu(CpuLevel::Avx2);

    fn ending_in(last: f64) -> Tensor {
        Tensor::from_values(DType::F32, &[40], [0.0; 39].into_iter().chain([last])).unwrap()
    }

    /// `x + a + b + c`, where `c` has no name.
    fn sum_of([a, b, c]: [Tensor; 3]) -> Graph {
        let builder = Builder::new();
        let x = builder.input("x", Type::new(DType::F32, [40]));
        let y = x + builder.weight("a", a) + builder.weight("b", b) + builder.constant(c);
        builder.output("y", y);
        builder.finish().unwrap()
    }

    #[test]
    fn constants_and_ties_count_but_the_values_of_weights_do_not() {
        let digest = |tensors| Key::of(&sum_of(tensors), &HOST.into()).digest;
        let usual = digest([1.0, 2.0, 3.0].map(ending_in));
        assert_eq!(usual, digest([4.0, 4.0, 3.0].map(ending_in)));
        assert_ne!(usual, digest([1.0, 2.0, 5.0].map(ending_in)));
        let tied = ending_in(1.0);
        assert_ne!(usual, digest([tied.clone(), tied, ending_in(3.0)]));
    }

    #[test]
    fn the_target_and_every_part_of_a_graph_count() {
        const SOURCE: &str = "gradfuse 1
input x: f32[B, T]
input counts: i32[B]
weight w: f32[1] = [2]
start = broadcast(f32(0), [B])
last = scan(carry state = start, each frame = x, counts=counts) {
  return state * 0.5 + frame
}
output y = softmax(last * w, axis=0)";
        let digest = |source: &str, target: Target| {
            Key::of(Model::from_text(source).unwrap().graph(), &target.into()).digest
        };
        let usual = digest(SOURCE, HOST);
        assert_eq!(usual, digest(SOURCE, HOST));
        assert_ne!(usual, digest(SOURCE, Target::Cpu(CpuLevel::Avx512)));
        let changes = [
            ("[2]", "[3]"),
            ("0.5", "0.25"),
            ("B", "4"),
            ("put y", "put z"),
            ("softmax", "log_softmax"),
            ("output", "\noutput"),
            ("  return", "\n  return"),
            ("[B])", "[B]) at gradient"),
        ];
        for (old, new) in changes {
            assert_ne!(usual, digest(&SOURCE.replace(old, new), HOST), "{new}");
        }
    }

    #[test]
    fn the_range_of_a_weight_of_bytes_counts() {
        let digest = |greatest: i64| {
            let builder = Builder::new();
            let w = Tensor::from_values(DType::I8, &[40], (0..40).map(|at| greatest - at)).unwrap();
            builder.output("y", builder.weight("w", w));
            Key::of(&builder.finish().unwrap(), &HOST.into()).digest
        };
        assert_eq!(digest(50), digest(64));
        assert_ne!(digest(64), digest(65));
    }

    #[test]
    fn an_alias_counts() {
        let graph = sum_of([1.0, 2.0, 3.0].map(ending_in));
        let aliased = graph.clone().with_aliases(&[("x", "y")]).unwrap();
        assert_ne!(Key::of(&graph, &HOST.into()).digest, Key::of(&aliased, &HOST.into()).digest);
    }

    #[test]
    fn work_that_reads_a_weight_is_not_covered() {
        let tensors = [1.0, 2.0, 3.0].map(ending_in);
        let graph = sum_of(tensors.clone());
        let key = Key::of(&graph, &HOST.into());
        assert!(key.covers(|| gradfuse_passes::lower(&graph, HOST).unwrap()).1);
        assert!(key.covers(|| tensors[2].values().next()).1);
        assert!(!key.covers(|| tensors[1].values().next()).1);
        assert!(!key.covers(|| tensors[0] == ending_in(1.0)).1);
    }
}
