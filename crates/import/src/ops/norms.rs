//! The part of a local response norm that formats agree on.

use gradfuse_ir::{Result, Slide, Tracer, Window, ensure};

/// For each channel, the sum over `size` channels around it.
pub fn window_sums(x: Tracer, size: i64) -> Result<Tracer> {
    ensure!(x.rank() >= 2 && size > 0, "it cannot sum {size} channels of {}", x.ty());
    let length = x.count(&[1]) + (size - 1);
    let padded = x.pad_axis(1, Window::contiguous((size - 1) / 2, &length), 0.0);
    let slide = Slide { axis: 1, length, size: size.into(), step: 1, dilation: 1 };
    Ok(padded.unfold(vec![slide]).sum(&[x.rank()]).squeeze(&[x.rank()]))
}
