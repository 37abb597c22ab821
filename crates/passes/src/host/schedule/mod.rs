//! The choices that are made for a kernel on the host, as data.

mod loops;
mod matmul;
mod print;
mod tiling;

pub(super) use loops::{LoopSchedule, NestSchedule, Prefetch, RowBlock, Streaming, Vectorization};
pub(super) use matmul::{
    Depthwise, Epilogue, Gemm, MicroKernel, MicroTile, PanelPrefetch, Planes, Winograd,
};
pub(super) use tiling::Tiling;

pub(crate) enum Schedule {
    Loops(LoopSchedule),
    Gemm(Box<Gemm>),
    Depthwise(Box<Depthwise>),
    Winograd(Box<Winograd>),
}
