//! Whatever dims simplify, and whatever they prove, agrees with direct evaluation.

use gradfuse_ir::{Atom, Builder, DType, Dim, Index, Type, text};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const SYMBOLS: [&str; 3] = ["A", "B", "C"];
const INDICES: usize = 4;

fn index(id: usize) -> Index {
    let [a, b, _] = SYMBOLS.map(Dim::symbol);
    let extents: [Dim; INDICES] = [4.into(), a.clone(), b.clone(), (a * b).ceil_div(2)];
    Index { id: id as u32, extent: extents[id].clone() }
}

/// An expression as it was written.
#[derive(Clone, Debug)]
enum Tree {
    Constant(i64),
    Symbol(usize),
    Index(usize),
    Apply(Operation, Box<Tree>, Box<Tree>),
}

#[derive(Clone, Copy, Debug)]
enum Operation {
    Add,
    Sub,
    Mul,
    Div,
    Modulo,
    Min,
    Max,
}

/// Values for the symbols, and for the indices whose extents are not empty.
#[derive(Clone, Debug)]
struct Point {
    symbols: [i64; 3],
    indices: [Option<i64>; 4],
}

impl Point {
    fn value(&self, dim: &Dim) -> Option<i64> {
        dim.evaluate_with(&|atom| match atom {
            Atom::Symbol(it) => Some(self.symbols[SYMBOLS.iter().position(|s| **s == *it.name)?]),
            Atom::Index(index) => self.indices[index.id as usize],
            _ => None,
        })
    }
}

impl Tree {
    fn dim(&self) -> Dim {
        match self {
            Self::Constant(n) => (*n).into(),
            Self::Symbol(at) => SYMBOLS[*at].into(),
            Self::Index(id) => (&index(*id)).into(),
            Self::Apply(operation, a, b) => {
                let (a, b) = (a.dim(), b.dim());
                match operation {
                    Operation::Add => a + b,
                    Operation::Sub => a - b,
                    Operation::Mul => a * b,
                    Operation::Div => a.floor_div(b),
                    Operation::Modulo => a.modulo(b),
                    Operation::Min => a.least(b),
                    Operation::Max => a.greatest(b),
                }
            }
        }
    }

    /// `None` where the value is unspecified: at a divisor of 0, or an index of an empty extent.
    fn value(&self, point: &Point) -> Option<i64> {
        match self {
            Self::Constant(n) => Some(*n),
            Self::Symbol(at) => Some(point.symbols[*at]),
            Self::Index(id) => point.indices[*id],
            Self::Apply(operation, a, b) => {
                let (a, b) = (a.value(point)?, b.value(point)?);
                let quotient = || (b != 0).then(|| (a as f64 / b as f64).floor() as i64);
                Some(match operation {
                    Operation::Add => a + b,
                    Operation::Sub => a - b,
                    Operation::Mul => a * b,
                    Operation::Div => quotient()?,
                    Operation::Modulo => a - quotient()? * b,
                    Operation::Min => a.min(b),
                    Operation::Max => a.max(b),
                })
            }
        }
    }
}

fn trees(with_indices: bool) -> impl Strategy<Value = Tree> {
    use Operation::*;
    let variable = move |(is_index, at): (bool, usize)| match is_index && with_indices {
        true => Tree::Index(at),
        false => Tree::Symbol(at % SYMBOLS.len()),
    };
    let leaf = prop_oneof![
        2 => (-4..9i64).prop_map(Tree::Constant),
        3 => (any::<bool>(), 0..INDICES).prop_map(variable),
    ];
    leaf.prop_recursive(4, 24, 2, |inner| {
        let operations =
            prop::sample::select(&[Add, Add, Sub, Mul, Mul, Div, Div, Modulo, Min, Max]);
        (operations, inner.clone(), inner)
            .prop_map(|(op, a, b)| Tree::Apply(op, a.into(), b.into()))
    })
}

fn points() -> impl Strategy<Value = Vec<Point>> {
    let point = (prop::array::uniform3(0..7i64), prop::array::uniform4(0..36i64));
    let point = point.prop_map(|(symbols, picks)| {
        let outer = Point { symbols, indices: [None; INDICES] };
        let pick = |id: usize| picks[id].checked_rem(outer.value(&index(id).extent)?);
        Point { symbols, indices: std::array::from_fn(pick) }
    });
    prop::collection::vec(point, 24)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn simplification_keeps_the_value(tree in trees(true), points in points()) {
        let dim = tree.dim();
        for point in points.iter().filter(|point| tree.value(point).is_some()) {
            prop_assert_eq!(point.value(&dim), tree.value(point), "{} at {:?}", dim, point);
        }
    }

    #[test]
    fn proofs_hold(tree in trees(true), end in trees(true), points in points()) {
        let (dim, end_dim) = (tree.dim(), end.dim());
        let (low, high) = dim.range();
        let (is_nonnegative, is_below) = (dim.is_nonnegative(), dim.lies_below(&end_dim));
        for (value, end) in points.iter().filter_map(|at| tree.value(at).zip(end.value(at))) {
            prop_assert!((low..=high).contains(&value.into()), "{dim} is {value}");
            prop_assert!(!is_nonnegative || value >= 0, "{dim} is {value}");
            prop_assert!(!is_below || value < end, "{dim} is {value}, {end_dim} is {end}");
        }
    }

    #[test]
    fn substitution_keeps_the_value(tree in trees(true), new in trees(true), points in points()) {
        // No extent holds C, and a symbol stands only for what is at least 0.
        let new = Tree::Apply(Operation::Max, new.into(), Tree::Constant(0).into());
        let is_c = |atom: &Atom| atom.name().is_some_and(|name| &**name == "C");
        let dim = tree.dim().substitute(&|atom| is_c(atom).then(|| new.dim()));
        for point in points {
            let [a, b, _] = point.symbols;
            let moved = new.value(&point).map(|c| Point { symbols: [a, b, c], ..point });
            if let Some(wanted) = moved.and_then(|moved| tree.value(&moved)) {
                prop_assert_eq!(point.value(&dim), Some(wanted), "{} at {:?}", dim, point);
            }
        }
    }

    #[test]
    fn a_product_divides_exactly(a in trees(true), b in trees(true)) {
        let (a, b) = (a.dim(), b.dim());
        prop_assert_eq!((&a * &b).exact_div(&b), (!b.is(0)).then_some(a));
    }

    #[test]
    fn a_printed_dim_reads_back(tree in trees(false)) {
        let builder = Builder::new();
        builder.input("x", Type::new(DType::F32, SYMBOLS));
        builder.output("y", builder.dim(tree.dim(), DType::I64));
        let graph = builder.finish().unwrap();
        let read = text::parse(&text::print(&graph), &mut |_| unreachable!("no file is named"));
        prop_assert_eq!(read, Ok(graph));
    }
}
