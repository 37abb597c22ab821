//! Any text is refused, or is a tuning that reads back, and that a plan takes or refuses.

#![no_main]

use std::sync::LazyLock;

use gradfuse_ir::{Graph, Target, invalid, text};
use gradfuse_passes::{Settings, Tuning, lower};

/// The graph that the seed in `seeds/tuning` is for.
static GRAPH: LazyLock<Graph> = LazyLock::new(|| {
    let source = "gradfuse 1\ninput x: f16[M, 600]\ninput w: f16[600, 40]\noutput y = matmul(x, w)";
    text::parse(source, &mut |_| Err(invalid!("there are no files"))).expect("it is valid")
});

libfuzzer_sys::fuzz_target!(|source: &str| {
    if let Ok(tuning) = Tuning::parse(source) {
        assert_eq!(Tuning::parse(&tuning.to_string()).as_ref(), Ok(&tuning));
        let Tuning { tf32, gemms, .. } = tuning;
        let _ = lower(&GRAPH, Settings { tf32, tuning: gemms, ..Target::Cuda { sm: 90 }.into() });
    }
});
