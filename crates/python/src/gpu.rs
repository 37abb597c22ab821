//! Runs whose tensors stay in a GPU's memory.

use std::collections::BTreeMap;

use dlpark::ffi::DLDeviceType;
use dlpark::python::ImportedDlpack;
use gradfuse::{DType, DeviceTensor, DeviceTensors, Program, Result, Tensor, Type};
use gradfuse_ir::{Readable, Shaped, invalid};
use gradfuse_runtime::cuda::{Address, Gpu};
use itertools::Itertools;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

use crate::device_array::DeviceArray;
use crate::errors::{InvalidError, exception};
use crate::{dlpack, inputs};

/// An open card and its number.
#[derive(Clone, Copy)]
pub struct Card<'a>(pub &'a Gpu, pub usize);

pub enum Input {
    Host(Tensor),
    /// The producer keeps the elements until the second is dropped.
    Borrowed(DeviceTensor, #[allow(dead_code)] ImportedDlpack),
}

/// An input of which only the type is known.
pub struct Outline(pub DType, pub Vec<usize>);

impl Shaped for Outline {
    fn dtype_and_shape(&self) -> (DType, &[usize]) {
        (self.0, &self.1)
    }
}

impl Readable for Outline {
    fn read(&self) -> Result<Tensor> {
        Err(invalid!("the value of an input decides a shape, so it must be given as a constant"))
    }
}

impl Card<'_> {
    pub fn input(self, name: &str, ty: &Type, value: &Bound<PyAny>) -> PyResult<Input> {
        let place = value.getattr_opt("__dlpack_device__")?;
        let place = place.map(|it| it.call0()?.extract::<(u32, usize)>()).transpose()?;
        match place {
            Some((kind, number)) if kind == DLDeviceType::CUDA.0 => {
                let expected = format!("input `{name}`: expected {ty} on cuda:{}", self.1);
                let borrowed = self.borrow(value, number);
                borrowed.map_err(|error| inputs::explained(value.py(), &expected, error))
            }
            _ => inputs::input(name, ty, value).map(Input::Host),
        }
    }

    #[allow(unsafe_code)]
    fn borrow(self, producer: &Bound<PyAny>, number: usize) -> PyResult<Input> {
        if number != self.1 {
            return Err(InvalidError::new_err(format!("got a tensor on cuda:{number}")));
        }
        // The producer makes our stream wait for its own.
        let stream = [("stream", self.0.stream())].into_py_dict(producer.py())?;
        let managed = dlpack::consume(&producer.call_method("__dlpack__", (), Some(&stream))?)?;
        let given = managed.validate().map_err(dlpack::malformed)?;
        if given.num_elements() > 0 && !given.is_compact().map_err(dlpack::malformed)? {
            return Err(InvalidError::new_err("got one that is not contiguous"));
        }
        let shape = given.shape().iter().map(|&length| length as usize).collect_vec();
        let address = given.data_ptr().addr() as Address + given.byte_offset();
        // SAFETY: `run` holds the inputs until the stream has ended.
        let tensor = unsafe {
            DeviceTensor::borrowed(self.0, dlpack::dtype(given.dtype())?, &shape, address)
        };
        Ok(Input::Borrowed(tensor.map_err(exception)?, managed))
    }

    /// Copies the `host` inputs to the card, and waits for the run to end.
    pub fn run(
        self,
        program: &Program,
        host: &BTreeMap<String, Tensor>,
        mut borrowed: DeviceTensors,
    ) -> Result<BTreeMap<String, DeviceArray>> {
        for (name, tensor) in host {
            borrowed.insert(name.clone(), program.upload(tensor)?);
        }
        let outputs = program.run_on_device(&borrowed);
        self.0.wait()?;
        let array = |(name, tensor)| (name, DeviceArray { tensor, device: self.1 });
        Ok(outputs?.into_iter().map(array).collect())
    }
}
