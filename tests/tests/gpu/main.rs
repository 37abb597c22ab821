//! What file tests cannot show of a GPU. `files.rs` runs the cases under shapes/ on the simulator.

mod extents;
mod functions;
mod parallelism;
mod product_sizes;
mod products;
mod scans;
mod tf32;
mod tuning;
