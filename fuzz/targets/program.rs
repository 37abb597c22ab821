//! Any file is refused, or is decoded and linked. Its code is trusted, and so is never run here.

#![no_main]

use blake3::OUT_LEN;
use gradfuse_runtime::image::{Block, Image};
use gradfuse_runtime::{Device, Processor, Program};

fn has_no_setup(block: &Block) -> bool {
    block.classes.iter().chain([&block.general]).all(|it| it.plan.setup.is_none())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // No change would get past the checksum if it were not made again.
    let body = &bytes[..bytes.len().saturating_sub(OUT_LEN)];
    let file = [body, blake3::hash(body).as_bytes()].concat();
    if let Ok(image) = Image::decode(&file.into(), &[])
        && image.blocks.iter().all(has_no_setup)
    {
        let _ = Program::new(image, Processor::open(Device::Cpu.into()).unwrap());
    }
});
