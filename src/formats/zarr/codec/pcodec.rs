//! Decodes pcodec into as many elements as the chunk has, whatever its header claims.

use bytemuck::Pod;
use pco::data_types::Number;

use crate::formats::zarr::element::Element;

pub(super) fn decode(bytes: &[u8], element: Element, cells: usize) -> Result<Vec<u8>, String> {
    match element {
        Element::UInt(2) | Element::BFloat16 => numbers::<u16>(bytes, cells),
        Element::UInt(4) => numbers::<u32>(bytes, cells),
        Element::UInt(8) => numbers::<u64>(bytes, cells),
        Element::Int(2) => numbers::<i16>(bytes, cells),
        Element::Int(4) => numbers::<i32>(bytes, cells),
        Element::Int(8) | Element::Time(_) => numbers::<i64>(bytes, cells),
        Element::Float(2) => numbers::<half::f16>(bytes, cells),
        Element::Float(4) => numbers::<f32>(bytes, cells),
        Element::Float(8) => numbers::<f64>(bytes, cells),
        Element::Complex(8) => numbers::<f32>(bytes, 2 * cells),
        Element::Complex(16) => numbers::<f64>(bytes, 2 * cells),
        _ => Err("pcodec cannot hold its type".to_owned()),
    }
}

fn numbers<T: Number + Pod>(bytes: &[u8], count: usize) -> Result<Vec<u8>, String> {
    // One more, so that the decoder goes on to the end mark.
    let mut numbers = vec![T::zeroed(); count + 1];
    let progress = pco::standalone::simple_decompress_into(bytes, &mut numbers);
    match progress.map_err(|error| error.to_string())? {
        done if done.finished && done.n_processed == count => {
            Ok(bytemuck::cast_slice(&numbers[..count]).to_vec())
        }
        _ => Err(format!("it does not hold the {count} numbers that its shape asks for")),
    }
}
