//! An object's header: the messages that make it a group, a dataset or a named type.

use std::collections::{HashSet, VecDeque};

use rust_hdf5::format::checksum::checksum_metadata;
use rust_hdf5::format::messages::continuation::ContinuationMessage;
use rust_hdf5::format::messages::{MSG_FLAG_SHARED, MSG_OBJ_HEADER_CONTINUATION};
use rust_hdf5::format::object_header::{
    OCHK_SIGNATURE, OHDR_SIGNATURE, ObjectHeader, ObjectHeaderMessage,
};
use rust_hdf5::format::sohm::{SharedLocation, SharedMessagePointer};
use rust_hdf5::format::{FormatError, FormatResult};

use super::file::{Hdf5File, little_endian};
use super::heaps::FractalHeap;
use super::invalid;

/// Most headers fit in so many bytes.
const USUAL_BYTES: u64 = 1024;

pub(super) struct Object {
    pub address: u64,
    messages: Vec<ObjectHeaderMessage>,
}

impl Object {
    /// Reads a header, and puts each shared message in the place of its pointer.
    pub fn read(file: &Hdf5File, address: u64) -> FormatResult<Self> {
        let mut object = Self::as_stored(file, address)?;
        for message in
            object.messages.iter_mut().filter(|message| message.flags & MSG_FLAG_SHARED != 0)
        {
            message.data = shared_message(file, message.msg_type, &message.data)?;
        }
        Ok(object)
    }

    fn as_stored(file: &Hdf5File, address: u64) -> FormatResult<Self> {
        let start = file.at_most(address, USUAL_BYTES)?;
        let (header, _) = match ObjectHeader::decode_any(&start) {
            Err(FormatError::BufferTooShort { needed, .. }) => {
                ObjectHeader::decode_any(&file.exactly(address, needed as u64)?)?
            }
            decoded => decoded?,
        };
        let framing = match start.starts_with(&OHDR_SIGNATURE) {
            true => Framing::New { has_order: header.has_creation_order() },
            false => Framing::Old,
        };
        let (mut pending, mut messages) = (VecDeque::from(header.messages), Vec::new());
        let (mut seen, mut bytes_left) = (HashSet::from([address]), file.size());
        while let Some(message) = pending.pop_front() {
            if message.msg_type != MSG_OBJ_HEADER_CONTINUATION {
                messages.push(message);
                continue;
            }
            let (next, _) = ContinuationMessage::decode(&message.data, &file.widths)?;
            let left = bytes_left.checked_sub(next.length).filter(|_| seen.insert(next.offset));
            bytes_left = left.ok_or_else(|| invalid("a header's blocks overlap"))?;
            pending.extend(framing.messages(&file.exactly(next.offset, next.length)?)?);
        }
        Ok(Self { address, messages })
    }

    pub fn message(&self, kind: u16) -> Option<&[u8]> {
        self.messages(kind).next().map(|message| &message.data[..])
    }

    pub fn messages(&self, kind: u16) -> impl Iterator<Item = &ObjectHeaderMessage> {
        self.messages.iter().filter(move |message| message.msg_type == kind)
    }
}

/// The message that a pointer stands for: it is in a heap, or in the header of a named type.
pub(super) fn shared_message(file: &Hdf5File, kind: u16, pointer: &[u8]) -> FormatResult<Vec<u8>> {
    let pointer = SharedMessagePointer::decode(pointer, &file.widths)?;
    if pointer.location != SharedLocation::Committed {
        return in_shared_heap(file, kind, &pointer.heap_id);
    }
    let owner = Object::as_stored(file, pointer.oh_addr)?;
    match owner.messages(kind).next().ok_or_else(|| invalid("a shared message is missing"))? {
        message if message.flags & MSG_FLAG_SHARED != 0 => in_shared_heap(
            file,
            kind,
            &SharedMessagePointer::decode(&message.data, &file.widths)?.heap_id,
        ),
        message => Ok(message.data.clone()),
    }
}

pub(super) fn in_shared_heap(file: &Hdf5File, kind: u16, id: &[u8]) -> FormatResult<Vec<u8>> {
    let address = file.shared_messages.as_ref().and_then(|table| table.heap_addr(kind));
    FractalHeap::open(file, address.ok_or_else(|| invalid("a shared message has no heap"))?)?
        .object(id)
}

/// How the further blocks of a header lay their messages out.
#[derive(Clone, Copy)]
enum Framing {
    /// Two bytes of kind, two of length, one of flags and three unused.
    Old,
    /// One byte of kind, two of length, one of flags, and two of order if that is kept. A block has a signature
    /// and a checksum.
    New { has_order: bool },
}

impl Framing {
    fn messages(self, block: &[u8]) -> FormatResult<Vec<ObjectHeaderMessage>> {
        let (mut rest, kind_len, prefix_len) = match self {
            Self::Old => (block, 2, 8),
            Self::New { has_order } => {
                let body = checked(block)?
                    .strip_prefix(&OCHK_SIGNATURE)
                    .ok_or(FormatError::InvalidSignature)?;
                (body, 1, if has_order { 6 } else { 4 })
            }
        };
        let mut messages = Vec::new();
        while let Some((prefix, after)) = rest.split_at_checked(prefix_len) {
            let (kind, fields) = prefix.split_at(kind_len);
            let parts = after.split_at_checked(little_endian(&fields[..2]) as usize);
            let (data, next) =
                parts.ok_or_else(|| invalid("a message is longer than its block"))?;
            messages.push(ObjectHeaderMessage {
                msg_type: little_endian(kind) as u16,
                flags: fields[2],
                creation_index: little_endian(&fields[3..]) as u16,
                data: data.to_vec(),
            });
            rest = next;
        }
        Ok(messages)
    }
}

/// A block without the checksum at its end. Fails unless that is right.
pub(super) fn checked(block: &[u8]) -> FormatResult<&[u8]> {
    let (body, stored) = block.split_last_chunk().ok_or_else(|| invalid("a block is cut off"))?;
    match (u32::from_le_bytes(*stored), checksum_metadata(body)) {
        (expected, computed) if expected != computed => {
            Err(FormatError::ChecksumMismatch { expected, computed })
        }
        _ => Ok(body),
    }
}
