//! The elementary functions that have kernels, as SQL functions. They take the place of DataFusion's in every
//! statement, so that a row gets the same bits as a cell.

use std::sync::{Arc, LazyLock};

use bytemuck::cast_slice_mut;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, FieldRef, Float32Type, Float64Type,
};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions::math;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

use super::kernels::{Instructions, Kernel, Lane, Operands, Operation};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Elementary {
    Sqrt,
    Exp,
    Ln,
    Sin,
    Cos,
    Power,
}

impl Elementary {
    pub const ALL: [Self; 6] = [Self::Sqrt, Self::Exp, Self::Ln, Self::Sin, Self::Cos, Self::Power];

    /// DataFusion's function of the same meaning.
    pub fn original(self) -> &'static ScalarUDF {
        static ORIGINALS: LazyLock<[Arc<ScalarUDF>; 6]> = LazyLock::new(|| {
            [math::sqrt(), math::exp(), math::ln(), math::sin(), math::cos(), math::power()]
        });
        &ORIGINALS[self as usize]
    }

    fn apply<T>(self, arguments: &[ColumnarValue], rows: usize, lane: Lane) -> Result<ArrayRef>
    where
        T: ArrowPrimitiveType<Native: bytemuck::Pod>,
    {
        let (operation, arguments) = match arguments {
            [_, ColumnarValue::Scalar(ScalarValue::Float64(Some(2.0)))] => {
                (Operation::Multiply, vec![&arguments[0]; 2])
            }
            _ => (Operation::Elementary(self), Vec::from_iter(arguments)),
        };
        let floats = |argument: &ColumnarValue| Ok(cast(&argument.to_array(rows)?, &T::DATA_TYPE)?);
        let arguments = arguments.into_iter().map(floats).collect::<Result<Vec<_>>>()?;
        let (mut operands, mut nulls): (Operands, _) = ([&[]; 3], None);
        for (operand, argument) in operands.iter_mut().zip(&arguments) {
            *operand = argument.as_primitive::<T>().values().inner();
            nulls = NullBuffer::union(nulls.as_ref(), argument.nulls());
        }
        let mut results = vec![T::Native::default(); rows];
        Kernel(operation, lane).run(Instructions::Best, operands, cast_slice_mut(&mut results));
        Ok(Arc::new(PrimitiveArray::<T>::try_new(results.into(), nulls)?))
    }
}

impl ScalarUDFImpl for Elementary {
    fn name(&self) -> &str {
        match self {
            Self::Sqrt => "float_sqrt",
            Self::Exp => "float_exp",
            Self::Ln => "float_ln",
            Self::Sin => "float_sin",
            Self::Cos => "float_cos",
            Self::Power => "float_power",
        }
    }

    fn signature(&self) -> &Signature {
        self.original().signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.original().return_type(arguments)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        self.original().return_field_from_args(call)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let results = match call.return_type() {
            DataType::Float32 => {
                self.apply::<Float32Type>(&call.args, call.number_rows, Lane::Single)
            }
            _ => self.apply::<Float64Type>(&call.args, call.number_rows, Lane::Double),
        };
        results.map(ColumnarValue::Array)
    }
}
