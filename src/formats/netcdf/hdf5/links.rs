//! Lists the members of an HDF5 group. One that cannot be read does not keep the others from it.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use rust_hdf5::format::FormatResult;
use rust_hdf5::format::btree_v1::BTreeV1Node;
use rust_hdf5::format::local_heap::{
    LocalHeapHeader, local_heap_get_bytes, local_heap_header_size,
};
use rust_hdf5::format::messages::link::{LinkMessage, LinkTarget};
use rust_hdf5::format::messages::link_info::LinkInfoMessage;
use rust_hdf5::format::messages::{
    MSG_DATA_LAYOUT, MSG_DATASPACE, MSG_DATATYPE, MSG_LINK, MSG_LINK_INFO, MSG_SYMBOL_TABLE,
};
use rust_hdf5::format::superblock::{SymbolTableCache, SymbolTableEntry};
use rust_hdf5::format::symbol_table::SymbolTableNode;

use super::dataset::Dataset;
use super::file::{Hdf5File, little_endian};
use super::heaps::FractalHeap;
use super::object::Object;
use super::{describe_flaw, invalid, old_tree};
use crate::errors::catch_panic;

/// libhdf5 follows as many soft links in one path.
const MAX_SOFT_LINKS: usize = 16;

/// The bytes of a name's hash, which come before the link's place in the heap.
const HASH_BYTES: usize = 4;

pub(super) enum Member {
    Group(Object),
    Dataset(Box<Dataset>),
    Unreadable { address: Option<u64>, cause: String },
}

/// Finds the members of a file's groups.
pub(super) struct Links<'a> {
    pub file: &'a Hdf5File,
    /// The links of the groups that paths have led through, by the groups' addresses.
    passed: RefCell<HashMap<u64, Rc<HashMap<String, LinkTarget>>>>,
    names: OnceCell<HashMap<u64, String>>,
}

impl<'a> Links<'a> {
    pub fn new(file: &'a Hdf5File) -> Self {
        Self { file, passed: RefCell::default(), names: OnceCell::new() }
    }

    /// A group's members, in the order of their creation where that is known. Named types and dangling links
    /// are left out.
    pub fn members(&self, group: &Object) -> Result<Vec<(String, Member)>, String> {
        let mut links = links(self.file, group).map_err(describe_flaw)?;
        links.sort_by(|a, b| (a.creation_order, &a.name).cmp(&(b.creation_order, &b.name)));
        let member = |link: LinkMessage| {
            let address =
                if let LinkTarget::Hard { address } = link.target { Some(address) } else { None };
            let found = catch_panic(|| self.member(group.address, &link.target));
            Some((
                link.name,
                found.unwrap_or_else(|cause| Some(Member::Unreadable { address, cause }))?,
            ))
        };
        Ok(links.into_iter().filter_map(member).collect())
    }

    fn member(&self, group: u64, target: &LinkTarget) -> Result<Option<Member>, String> {
        let Some(address) = self.resolve(group, target, &mut 0)? else { return Ok(None) };
        let object = Object::read(self.file, address).map_err(describe_flaw)?;
        let has = |kind| object.message(kind).is_some();
        match (
            has(MSG_LINK_INFO) || has(MSG_SYMBOL_TABLE),
            has(MSG_DATASPACE) || has(MSG_DATA_LAYOUT),
        ) {
            (true, _) => Ok(Some(Member::Group(object))),
            (_, true) => Ok(Some(Member::Dataset(
                Dataset::new(self.file, object).map_err(describe_flaw)?.into(),
            ))),
            _ if has(MSG_DATATYPE) => Ok(None),
            _ => Err(describe_flaw(invalid("it is neither a group nor a dataset"))),
        }
    }

    /// The address that a link in a group leads to; `None` if it dangles.
    fn resolve(
        &self,
        group: u64,
        target: &LinkTarget,
        soft_links: &mut usize,
    ) -> Result<Option<u64>, String> {
        let path = match target {
            LinkTarget::Hard { address } => return Ok(Some(*address)),
            LinkTarget::Soft { .. } if *soft_links == MAX_SOFT_LINKS => return Ok(None),
            LinkTarget::Soft { target } => target,
            LinkTarget::External { file, .. } => {
                return Err(format!(
                    "it is a link into the file '{file}', and such links are not followed"
                ));
            }
            LinkTarget::UserDefined { .. } => {
                return Err("it is a link of a program's own kind".to_owned());
            }
        };
        *soft_links += 1;
        let mut place = if path.starts_with('/') { self.file.root } else { group };
        for name in path.split('/').filter(|name| !["", "."].contains(name)) {
            let targets = self.targets_in(place).map_err(describe_flaw)?;
            let next = targets.get(name).map(|target| self.resolve(place, target, soft_links));
            let Some(next) = next.transpose()?.flatten() else { return Ok(None) };
            place = next;
        }
        Ok(Some(place))
    }

    fn targets_in(&self, group: u64) -> FormatResult<Rc<HashMap<String, LinkTarget>>> {
        if let Some(known) = self.passed.borrow().get(&group) {
            return Ok(known.clone());
        }
        let links = links(self.file, &Object::read(self.file, group)?)?;
        let targets = Rc::new(links.into_iter().map(|link| (link.name, link.target)).collect());
        Ok(self.passed.borrow_mut().entry(group).or_insert(targets).clone())
    }

    /// A name of the object at an address, in any group. The first call looks at the whole file.
    pub fn name_at(&self, address: u64) -> Option<&String> {
        let all_names = || {
            let (mut names, mut pending) = (HashMap::new(), vec![self.file.root]);
            while let Some(group) = pending.pop() {
                let object = Object::read(self.file, group);
                for link in object.and_then(|object| links(self.file, &object)).unwrap_or_default()
                {
                    if let LinkTarget::Hard { address } = link.target
                        && !names.contains_key(&address)
                    {
                        names.insert(address, link.name);
                        pending.push(address);
                    }
                }
            }
            names
        };
        self.names.get_or_init(all_names).get(&address)
    }
}

/// Whether a group keeps the order in which its members were made, as every group of NetCDF does.
pub(super) fn keeps_order(file: &Hdf5File, group: &Object) -> bool {
    let info = group
        .message(MSG_LINK_INFO)
        .and_then(|info| LinkInfoMessage::decode(info, &file.widths).ok());
    info.is_some_and(|(info, _)| info.max_creation_order.is_some())
}

fn links(file: &Hdf5File, group: &Object) -> FormatResult<Vec<LinkMessage>> {
    if let Some(table) = group.message(MSG_SYMBOL_TABLE) {
        return in_symbol_table(file, table);
    }
    let mut stored = Vec::from_iter(group.messages(MSG_LINK).map(|message| message.data.clone()));
    if let Some(info) = group.message(MSG_LINK_INFO)
        && let (info, _) = LinkInfoMessage::decode(info, &file.widths)?
        && info.is_dense()
    {
        let (tree, records) = file.records_of_tree(info.name_btree_address)?;
        let ids = records
            .chunks_exact(tree.record_size.into())
            .map(|record| record.get(HASH_BYTES..).unwrap_or_default());
        stored.extend(FractalHeap::open(file, info.fractal_heap_address)?.objects(ids)?);
    }
    stored.into_iter().map(|bytes| decode_link(file, bytes)).collect()
}

/// The library refuses a name that is not UTF-8, so it gets one of question marks.
fn decode_link(file: &Hdf5File, mut bytes: Vec<u8>) -> FormatResult<LinkMessage> {
    let flags = bytes.get(1).copied().unwrap_or(0);
    // The flags say whether a kind, an order and a character set come first, and how wide the length is.
    let optional = [(0x08, 1), (0x04, 8), (0x10, 1)]
        .map(|(flag, len)| if flags & flag != 0 { len } else { 0 });
    let (at, width) = (2 + optional.iter().sum::<usize>(), 1 << (flags & 3));
    let len = bytes.get(at..at + width).map_or(0, little_endian) as usize;
    let stored =
        bytes.get_mut(at + width..).and_then(|rest| rest.get_mut(..len)).unwrap_or_default();
    let name = String::from_utf8_lossy(stored).into_owned();
    stored.fill(b'?');
    Ok(LinkMessage { name, ..LinkMessage::decode(&bytes, &file.widths)?.0 })
}

/// The links in a symbol table, where the older format keeps them. Its message has the addresses of a tree and
/// of a heap of names.
fn in_symbol_table(file: &Hdf5File, table: &[u8]) -> FormatResult<Vec<LinkMessage>> {
    let (addresses, lengths, sizes) = (file.address_width(), file.length_width(), &file.node_sizes);
    let (tree, heap) = (file.address_in(table)?, file.address_in(&table[addresses..])?);
    let heap = file.exactly(heap, local_heap_header_size(addresses, lengths) as u64)?;
    let heap = LocalHeapHeader::decode(&heap, addresses, lengths)?;
    let names = file.exactly(heap.data_addr, heap.data_size)?;
    let text = |at: u64| local_heap_get_bytes(&names, at).map(String::from_utf8_lossy);
    let link = |entry: SymbolTableEntry| match entry.cache {
        SymbolTableCache::SoftLink { value_offset } => {
            Ok(LinkMessage::soft(&text(entry.name_offset)?, &text(value_offset.into())?))
        }
        _ => Ok(LinkMessage::hard(&text(entry.name_offset)?, entry.obj_header_addr)),
    };
    let node = |address| {
        let bytes =
            file.at_most(address, sizes.snode_btree_node_size(addresses, lengths) as u64)?;
        let node = BTreeV1Node::decode(&bytes, addresses, lengths, sizes.snode_max_entries())?;
        Ok((node.level, node.keys.into_iter().zip(node.children).collect()))
    };
    let mut links = Vec::new();
    for (_, address) in old_tree::leaves(tree, node)? {
        let bytes =
            file.at_most(address, sizes.symbol_table_node_size(addresses, lengths) as u64)?;
        let entries =
            SymbolTableNode::decode(&bytes, addresses, lengths, sizes.sym_leaf_max_entries())?
                .entries;
        links.extend(entries.into_iter().map(link).collect::<FormatResult<Vec<_>>>()?);
    }
    Ok(links)
}
