//! Lists the members of an HDF5 group. The library's list fails as a whole if one of them is not supported.

use hdf5_reader::btree_v1::collect_btree_v1_leaves_storage;
use hdf5_reader::btree_v2::{BTreeV2Header, BTreeV2Record, collect_btree_v2_records_storage};
use hdf5_reader::error::Error;
use hdf5_reader::fractal_heap::{FractalHeap, FractalHeapDirectBlockCache};
use hdf5_reader::group::Group;
use hdf5_reader::io::Cursor;
use hdf5_reader::local_heap::LocalHeap;
use hdf5_reader::messages::HdfMessage;
use hdf5_reader::messages::link::{self, LinkMessage, LinkTarget};
use hdf5_reader::messages::link_info::LinkInfoMessage;
use hdf5_reader::messages::symbol_table_msg::SymbolTableMessage;
use hdf5_reader::symbol_table::SymbolTableNode;
use hdf5_reader::{Dataset, Hdf5File};

use super::damaged;
use crate::errors::catch_panic;

type Result<T, E = Error> = std::result::Result<T, E>;

/// The class of layout whose values come from other datasets.
const VIRTUAL: u8 = 3;

pub(super) enum Member {
    Group(Group),
    Dataset(Box<Dataset>),
    Unreadable { address: Option<u64>, cause: String },
}

/// A group's members, in the order of their creation where that is known. Named types and dangling links
/// are left out.
pub(super) fn members(file: &Hdf5File, group: &Group) -> Result<Vec<(String, Member)>, String> {
    let mut links = links(file, group).map_err(damaged)?;
    links.sort_by_key(|link| link.creation_order);
    let member = |link: LinkMessage| {
        let address =
            if let LinkTarget::Hard { address } = link.target { Some(address) } else { None };
        let found = catch_panic(|| follow(group, &link));
        let unreadable = |cause| Some(Member::Unreadable { address, cause });
        Some((link.name, found.unwrap_or_else(unreadable)?))
    };
    Ok(links.into_iter().filter_map(member).collect())
}

fn follow(group: &Group, link: &LinkMessage) -> Result<Option<Member>, String> {
    match (&link.target, group.dataset(&link.name)) {
        (LinkTarget::External { filename, .. }, _) => {
            Err(format!("it is a link into the file '{filename}', and such links are not followed"))
        }
        (_, Ok(dataset)) => Ok(Some(Member::Dataset(Box::new(dataset)))),
        (_, Err(Error::DatasetNotFound(_))) => Ok(group.group(&link.name).ok().map(Member::Group)),
        (_, Err(error)) => Err(explain(error)),
    }
}

fn explain(error: Error) -> String {
    match error {
        Error::Context { source, .. } => explain(*source),
        Error::UnsupportedLayoutClass(VIRTUAL) => {
            "it is a virtual dataset, and its sources are not followed".to_owned()
        }
        Error::UnsupportedDatatypeClass(class) => {
            format!("its data type, or that of an attribute, is not supported (class {class})")
        }
        other => damaged(other),
    }
}

fn links(file: &Hdf5File, group: &Group) -> Result<Vec<LinkMessage>> {
    let mut links = Vec::new();
    for message in &file.get_or_parse_header(group.address())?.messages {
        match message {
            HdfMessage::Link(link) => links.push(link.clone()),
            HdfMessage::LinkInfo(info) => links.extend(in_fractal_heap(group, info)?),
            HdfMessage::SymbolTable(table) => links.extend(in_symbol_table(group, table)?),
            _ => {}
        }
    }
    Ok(links)
}

/// The links in a fractal heap, where the newer format keeps them once there are more than a few.
fn in_fractal_heap(group: &Group, info: &LinkInfoMessage) -> Result<Vec<LinkMessage>> {
    let (file, offset_size, length_size) =
        (group.storage(), group.offset_size(), group.length_size());
    if Cursor::is_undefined_offset(info.fractal_heap_address, offset_size) {
        return Ok(Vec::new());
    }
    let heap =
        FractalHeap::parse_at_storage(file, info.fractal_heap_address, offset_size, length_size)?;
    let tree = BTreeV2Header::parse_at_storage(
        file,
        info.btree_name_index_address,
        offset_size,
        length_size,
    )?;
    let (mut links, mut blocks) = (Vec::new(), FractalHeapDirectBlockCache::default());
    for record in
        collect_btree_v2_records_storage(file, &tree, offset_size, length_size, None, &[], None)?
    {
        if let BTreeV2Record::LinkNameHash { heap_id: id, .. } = record {
            let bytes = heap.get_object_storage_cached_with_registry(
                &id,
                file,
                offset_size,
                length_size,
                &mut blocks,
                None,
            )?;
            links.push(link::parse(
                &mut Cursor::new(&bytes),
                offset_size,
                length_size,
                bytes.len(),
            )?);
        }
    }
    Ok(links)
}

/// The links in a symbol table, where the older format keeps them.
fn in_symbol_table(group: &Group, table: &SymbolTableMessage) -> Result<Vec<LinkMessage>> {
    let (file, offset_size, length_size) =
        (group.storage(), group.offset_size(), group.length_size());
    let heap = LocalHeap::parse_at_storage(file, table.heap_address, offset_size, length_size)?;
    let names = file.read_range(heap.data_segment_address, heap.data_segment_size as usize)?;
    let nodes = collect_btree_v1_leaves_storage(
        file,
        table.btree_address,
        offset_size,
        length_size,
        None,
        &[],
        None,
    )?;
    let mut links = Vec::new();
    for (_, address) in nodes {
        // A node's eight bytes of header end in its number of entries.
        let count = Cursor::new(&file.read_range(address.saturating_add(6), 2)?).read_u16_le()?;
        let bytes =
            file.read_range(address, 8 + usize::from(count) * (2 * usize::from(offset_size) + 24))?;
        for entry in
            SymbolTableNode::parse(&mut Cursor::new(&bytes), offset_size, length_size)?.entries
        {
            let rest = names.get(entry.link_name_offset as usize..).unwrap_or_default();
            links.push(LinkMessage {
                name: Cursor::new(rest).read_null_terminated_string()?,
                target: LinkTarget::Hard { address: entry.object_header_address },
                creation_order: None,
            });
        }
    }
    Ok(links)
}
