//! The choices that are made for a kernel on a GPU, as data.

mod gemm;
mod loops;
mod print;
mod shared_tile;
pub(super) mod step;

pub(super) use gemm::{
    BlockTile, CopyAtom, Epilogue, Fma, FusedAxis, Gemm, Grid, MmaAtom, Operand, SplitKSum,
    TensorCore,
};
pub(super) use loops::{
    BlockShape, HeldBuffer, LoopGroup, LoopSchedule, Owner, Peel, SharedBuffer, Staging, Subgroup,
    ThreadMapping, mapped_nests, step_of,
};
pub(super) use shared_tile::{SharedLayout, SharedTile};

pub(crate) enum Schedule {
    Loops(LoopSchedule),
    Gemm(Box<Gemm>),
}
