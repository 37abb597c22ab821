//! Any text is refused, or is a graph that reads back from its canonical and its annotated form.

#![no_main]

use gradfuse_ir::{Graph, invalid, text};

fn parse(source: &str) -> Result<Graph, String> {
    text::parse(source, &mut |_| Err(invalid!("there are no files"))).map_err(|it| it.to_string())
}

libfuzzer_sys::fuzz_target!(|source: &str| {
    if let Ok(graph) = parse(source) {
        let printed = text::print(&graph);
        assert_eq!(parse(&printed).map(|again| text::print(&again)), Ok(printed));
        let annotated = text::print_annotated(&graph);
        assert_eq!(parse(&annotated).map(|again| text::print_annotated(&again)), Ok(annotated));
    }
});
