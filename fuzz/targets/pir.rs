//! Any inference.json with any weights is refused, or is imported as a valid graph.

#![no_main]

mod paddle;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| paddle::import("inference.json", bytes));
