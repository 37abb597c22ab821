//! A tensor graph compiler whose gradients and fused kernels are derived from each op's definition.
//!
//! A [`Model`] comes from a file, from text or from a [`Builder`]. It compiles to a [`Program`],
//! which serves every value of the open dims.
//!
//! ```
//! use gradfuse::{Builder, DType, Model, Options, Tensor, Tensors, Type};
//!
//! let builder = Builder::new();
//! let x = builder.input("x", Type::new(DType::F32, ["N"]));
//! builder.output("loss", (x * x).sum(&[0]).squeeze(&[0]));
//! let model = Model::from_graph(builder.finish()?)?;
//!
//! let program = model.grad("loss", &["x"], "grad_")?.compile(&Options::default())?;
//! let x = Tensor::from_values(DType::F32, &[3], [1.0, 2.0, 3.0])?;
//! let outputs = program.run(&Tensors::from([("x".into(), x)]))?;
//! assert_eq!(outputs["grad_x"], Tensor::from_values(DType::F32, &[3], [2.0, 4.0, 6.0])?);
//! # Ok::<(), gradfuse::Error>(())
//! ```
//!
//! What these pages show stays in later releases. Methods that are hidden from them serve the
//! compiler's passes, and may change. Any enum may gain variants, so match with a `_` arm.

#[doc(hidden)]
pub mod cli;

#[doc(inline)]
pub use gradfuse_compiler::*;
#[doc(inline)]
pub use gradfuse_train::Learning;
