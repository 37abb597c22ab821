//! The source locations of a file's ops.

use std::sync::Arc;

use crate::text::error::Span;
use crate::{Direction, Graph, Op, Source};

/// Finds the line of a place in a file.
pub(in crate::text) struct Lines {
    file: Arc<str>,
    /// The offset of the last byte of each line break.
    breaks: Vec<usize>,
}

impl Lines {
    pub fn new(file: &str, source: &str) -> Self {
        let ends = source.match_indices(['\n', '\r']).map(|(at, _)| at);
        let breaks = ends.filter(|&at| !source[at..].starts_with("\r\n")).collect();
        Self { file: file.into(), breaks }
    }

    pub fn source(&self, span: Span) -> Source {
        let line = 1 + self.breaks.partition_point(|&at| at < span.start);
        Source::Line { file: self.file.clone(), line: line.try_into().unwrap_or(u32::MAX) }
    }
}

/// For a file with no annotations: marks each `cotangent` as gradient work, with all that is
/// computed from one. In the body of a scan that is so marked, `all` is set.
pub(super) fn infer_directions(graph: &mut Graph, all: bool) {
    for id in graph.node_ids() {
        let direction_of = |id| graph.node(id).location.direction;
        let is_gradient = all
            || *graph.op(id) == Op::Cotangent
            || graph.operands(id).iter().any(|it| direction_of(it.node) == Direction::Gradient);
        let node = graph.node_mut(id);
        if is_gradient && !node.op.is_data() {
            node.location.direction = Direction::Gradient;
            for body in node.op.bodies_mut() {
                infer_directions(Arc::make_mut(body), true);
            }
        }
    }
}
