//! Codecs that only arrange elements: items of variable length, and transposition.

use bytes::{Buf, Bytes};
use serde_json::Value;

use crate::formats::json;
use crate::formats::zarr::element::Elements;
use crate::grid::{Placement, Positions, Selection};

/// Decodes the `vlen` codecs: a count, then each item after its length.
pub(super) fn items(mut bytes: Bytes, cells: usize) -> Result<Vec<Bytes>, String> {
    let cut_off = || "its strings are cut off".to_owned();
    let count = bytes.try_get_u32_le().map_err(|_| cut_off())? as usize;
    if count != cells {
        return Err(format!("it holds {count} strings, but should have {cells}"));
    }
    let mut next = || {
        let len = bytes.try_get_u32_le().ok()? as usize;
        (len <= bytes.len()).then(|| bytes.split_to(len))
    };
    (0..count).map(|_| next().ok_or_else(cut_off)).collect()
}

/// Decodes the `json2` codec, with which kerchunk embeds strings: nested lists of them, their type and
/// their shape.
pub(super) fn json_items(bytes: &[u8], cells: usize) -> Result<Vec<Bytes>, String> {
    fn leaves(value: &Value) -> Vec<Bytes> {
        match value {
            Value::Array(list) => list.iter().flat_map(leaves).collect(),
            Value::Null => vec![Bytes::new()],
            leaf => vec![json::text(leaf).into()],
        }
    }
    let list: Vec<Value> = json::parse_as(bytes)?;
    let items: Vec<_> = list.iter().take(list.len().saturating_sub(2)).flat_map(leaves).collect();
    match items.len() {
        count if count == cells => Ok(items),
        count => Err(format!("it holds {count} strings, but should have {cells}")),
    }
}

/// The inverse of [`items`].
pub(super) fn join_items(items: &[Bytes]) -> Bytes {
    let mut bytes = Vec::from((items.len() as u32).to_le_bytes());
    items
        .iter()
        .for_each(|item| bytes.extend((item.len() as u32).to_le_bytes().iter().chain(item)));
    bytes.into()
}

/// Puts into C order an array of `shape` whose axis `k` is axis `order[k]` of the result.
pub(super) fn transpose(
    values: Elements,
    shape: &[usize],
    order: &[usize],
) -> Result<Elements, String> {
    let mut axes = vec![(0, 0); shape.len()];
    for (stored, &axis) in order.iter().enumerate() {
        axes[axis] = (shape[stored], shape[stored + 1..].iter().product());
    }
    let selection = Selection::new(axes.iter().map(|(len, _)| Positions::from(0..*len)).collect());
    let window = Placement::new(&selection, |axis| (0..axes[axis].0, axes[axis].1));
    Ok(match values {
        Elements::Packed(bytes)
            if bytes.is_empty() || !bytes.len().is_multiple_of(selection.cells()) =>
        {
            return Err(format!(
                "it decodes to {} bytes, which does not fit its {} elements",
                bytes.len(),
                selection.cells()
            ));
        }
        Elements::Packed(bytes) => {
            let mut target = vec![0; bytes.len()];
            window.copy_bytes(bytes.len() / selection.cells(), &bytes, &mut target);
            Elements::Packed(target.into())
        }
        Elements::Items(items) => {
            let mut target = vec![Bytes::new(); items.len()];
            window.for_each(|run| {
                run.cells().for_each(|(from, to)| target[to] = items[from].clone())
            });
            Elements::Items(target)
        }
    })
}
