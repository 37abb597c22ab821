//! Draws a valid graph as the text of a file test.
//!
//! Each kind of step proposes a statement. The parser types it, and a proposal that it refuses, or
//! that is too large, is dropped. So no typing rule is repeated here.

mod control;
mod elementwise;
mod expansions;
mod indexing;
mod layers;
mod operands;
mod quantized;
mod reductions;
mod scan;
mod sketch;
mod views;
mod windows;

use gradfuse::DType;
use itertools::Itertools;

use sketch::{Named, Sketch};

type Generator = fn(&mut Sketch) -> Option<Named>;

/// With how often each is tried.
const GENERATORS: &[(usize, Generator)] = &[
    (7, elementwise::unary),
    (10, elementwise::binary),
    (3, elementwise::select),
    (3, elementwise::logic),
    (2, elementwise::cast),
    (1, elementwise::scale_gradient),
    (4, elementwise::rescale),
    (1, elementwise::guard),
    (1, elementwise::clip),
    (3, views::reshape),
    (3, views::array_function),
    (3, views::transpose),
    (1, views::broadcast),
    (2, views::slice),
    (2, views::strided_slice),
    (2, views::pad),
    (2, views::concat),
    (2, views::chain),
    (6, reductions::reduce),
    (2, reductions::centre),
    (2, reductions::running),
    (2, reductions::contract),
    (2, reductions::matmul),
    (2, indexing::gather),
    (3, indexing::scatter),
    (1, indexing::check),
    (2, windows::unfold),
    (2, windows::overlap_add),
    (4, windows::conv),
    (3, windows::pool),
    (2, windows::resize),
    (2, layers::softmax),
    (5, layers::norm),
    (2, layers::ctc),
    (1, layers::rnnt_loss),
    (4, expansions::expansion),
    (4, scan::scan),
    (3, elementwise::bits),
    (2, elementwise::random),
    (1, reductions::top_k),
    (1, reductions::dft),
    (8, quantized::product),
    (3, control::cut),
    (2, control::branch),
    (2, control::repeat),
];

const MOST_OUTPUTS: usize = 4;

pub fn generate(seed: u64) -> String {
    let mut sketch = Sketch::new(seed);
    let steps = sketch.random.usize(2..=10);
    sketch.grow(steps);

    let mut outputs = sketch.unused().into_iter().rev().take(MOST_OUTPUTS).collect_vec();
    if sketch.one_in(4) {
        outputs.push(sketch.choose(&sketch.values.clone()));
    }
    let lines = outputs.iter().enumerate().map(|(at, value)| format!("output y{at} = {value}"));
    sketch.statements.extend(lines);
    if let Some(of) = outputs.iter().position(|output| output.dtype().is_float()) {
        differentiate(&mut sketch, &format!("y{of}"));
    }
    if sketch.one_in(2) {
        sketch.header.push("miniature".into());
    }
    sketch.text()
}

fn differentiate(sketch: &mut Sketch, of: &str) {
    let floats = sketch.inputs.iter().filter(|input| input.dtype().is_float());
    let wrt = floats.take(3).map(|input| input.name.clone()).collect_vec();
    if sketch.is_smooth || sketch.one_in(3) {
        sketch.header.push(format!("grad {of}: {}", wrt.join(" ")));
        if sketch.float == DType::F64 && sketch.one_in(10) {
            sketch.header.push(format!("grad {of}_by_{0}: {0}", wrt[0]));
        }
        if !sketch.is_smooth {
            sketch.header.push("no-differences".into());
        }
    }
}

impl Sketch {
    fn grow(&mut self, steps: usize) {
        let choices =
            GENERATORS.iter().flat_map(|&(weight, step)| vec![step; weight]).collect_vec();
        for _ in 0..steps {
            while {
                let step = self.choose(&choices);
                self.attempt(step).is_none()
            } {}
        }
    }
}

/// The names of values in some text, such as `v12`.
pub fn names_in(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.filter(|word| word.strip_prefix('v').is_some_and(|rest| rest.parse::<u32>().is_ok()))
}

fn list<T: std::fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    format!("[{}]", items.into_iter().join(", "))
}
