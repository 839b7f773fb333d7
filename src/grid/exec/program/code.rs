//! The instructions of a graph, which run on one block of cells at a time, in registers that stay in the cache.

use std::cell::RefCell;
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use datafusion::arrow::array::{Array, ArrayData, ArrayRef, AsArray, make_array};
use datafusion::arrow::buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBuffer};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, internal_err};

use super::graph::{ALL, Graph, Node, NodeId, Term};
use crate::grid::exec::kernels::{Instructions, Kernel, Lane, Operands};

pub(super) const BLOCK_CELLS: usize = 1024;

thread_local! {
    static REGISTERS: RefCell<Vec<Vec<u64>>> = const { RefCell::new(Vec::new()) };
}

/// Where the cells of a node are.
#[derive(Clone, Copy, Debug)]
enum Place {
    /// In one of the inputs' buffers, which are read in place.
    Load(usize),
    Constant(usize),
    Register(usize),
}

type Operand = (Place, Lane);

#[derive(Debug)]
pub(super) struct Instruction {
    pub kernel: Kernel,
    operands: Vec<Operand>,
    register: usize,
}

#[derive(Debug)]
pub(super) struct Code {
    /// The values or the validity of an input.
    loads: Vec<Node>,
    constants: Vec<Vec<u64>>,
    pub instructions: Vec<Instruction>,
    registers: usize,
    /// The result's values, and its validity if it can be NULL.
    results: Vec<Operand>,
    data_type: DataType,
}

/// For each node that the result needs, the last step that reads it.
fn last_uses(graph: &Graph, result: Term) -> Vec<Option<NodeId>> {
    let mut last_uses = vec![None; graph.nodes.len()];
    (last_uses[result.values], last_uses[result.validity]) = (Some(NodeId::MAX), Some(NodeId::MAX));
    for (step, node) in graph.nodes.iter().enumerate().rev() {
        if let (Node::Step(_, operands), Some(_)) = (node, last_uses[step]) {
            for operand in operands {
                last_uses[*operand].get_or_insert(step);
            }
        }
    }
    last_uses
}

impl Code {
    pub fn new(graph: &Graph, result: Term, data_type: DataType) -> Self {
        let (mut loads, mut constants, mut instructions) = (Vec::new(), Vec::new(), Vec::new());
        let (last_uses, mut places) =
            (last_uses(graph, result), vec![Place::Load(0); graph.nodes.len()]);
        // For each register, the last step that reads what it holds.
        let mut busy_until = Vec::new();
        for (id, node) in graph.nodes.iter().enumerate() {
            let Some(last_use) = last_uses[id] else { continue };
            places[id] = match node {
                Node::Values(..) | Node::Validity(_) => {
                    loads.push(node.clone());
                    Place::Load(loads.len() - 1)
                }
                Node::Constant(word, lane) => {
                    constants.push(vec![*word; lane.bytes(BLOCK_CELLS) / 8]);
                    Place::Constant(constants.len() - 1)
                }
                Node::Step(kernel, operands) => {
                    let register =
                        busy_until.iter().position(|step| *step < id).unwrap_or(busy_until.len());
                    busy_until.resize(busy_until.len().max(register + 1), 0);
                    busy_until[register] = last_use;
                    let operands =
                        operands.iter().map(|operand| (places[*operand], graph.lane(*operand)));
                    instructions.push(Instruction {
                        kernel: *kernel,
                        operands: operands.collect(),
                        register,
                    });
                    Place::Register(register)
                }
            };
        }
        let results =
            [result.values].into_iter().chain(Some(result.validity).filter(|n| *n != ALL));
        let results = results.map(|node| (places[node], graph.lane(node))).collect();
        Self { loads, constants, instructions, registers: busy_until.len(), results, data_type }
    }

    pub fn run(
        &self,
        inputs: &[ArrayRef],
        cells: usize,
        instructions: Instructions,
    ) -> Result<ArrayRef> {
        let loads = self.loads.iter().map(|node| load(node, inputs)).collect::<Result<Vec<_>>>()?;
        let empty = |(_, lane): &Operand| MutableBuffer::new(lane.bytes(cells));
        let mut results = Vec::from_iter(self.results.iter().map(empty));
        REGISTERS.with_borrow_mut(|registers| {
            registers.resize_with(registers.len().max(self.registers), Vec::new);
            registers.iter_mut().for_each(|register| register.resize(BLOCK_CELLS, 0));
            for start in (0..cells).step_by(BLOCK_CELLS) {
                let mut block = Block {
                    code: self,
                    loads: &loads,
                    registers,
                    cells: start..cells.min(start + BLOCK_CELLS),
                };
                self.instructions
                    .iter()
                    .for_each(|instruction| block.execute(instruction, instructions));
                for (result, operand) in results.iter_mut().zip(&self.results) {
                    result.extend_from_slice(block.bytes(*operand));
                }
            }
        });
        let values = results.remove(0).into();
        let nulls = results.pop().map(|flags| BooleanBuffer::new(flags.into(), 0, cells));
        let nulls = nulls.map(NullBuffer::new).filter(|nulls| nulls.null_count() > 0);
        let data = ArrayData::builder(self.data_type.clone()).len(cells).add_buffer(values);
        Ok(make_array(data.nulls(nulls).build()?))
    }
}

/// An input's buffer, from its first cell on. Flags are copied, since they may begin within a word.
fn load(node: &Node, inputs: &[ArrayRef]) -> Result<Buffer> {
    let words =
        |flags: &BooleanBuffer| Buffer::from_vec(Vec::from_iter(flags.bit_chunks().iter_padded()));
    Ok(match *node {
        Node::Validity(input) => match inputs[input].nulls() {
            Some(nulls) => words(nulls.inner()),
            None => Buffer::from_vec(vec![u64::MAX; inputs[input].len().div_ceil(64)]),
        },
        Node::Values(input, lane) if Lane::of(inputs[input].data_type()) == Some(lane) => {
            match lane {
                Lane::Flag => words(inputs[input].as_boolean().values()),
                _ => inputs[input].to_data().buffers()[0].clone(),
            }
        }
        _ => return internal_err!("an input has another type than it has declared"),
    })
}

struct Block<'a> {
    code: &'a Code,
    loads: &'a [Buffer],
    registers: &'a mut [Vec<u64>],
    cells: Range<usize>,
}

impl Block<'_> {
    fn bytes(&self, (place, lane): Operand) -> &[u8] {
        let bytes = match place {
            Place::Load(load) => &self.loads[load][lane.bytes(self.cells.start)..],
            Place::Constant(constant) => cast_slice(&self.code.constants[constant]),
            Place::Register(register) => cast_slice(&self.registers[register]),
        };
        &bytes[..lane.bytes(self.cells.len())]
    }

    fn execute(
        &mut self,
        Instruction { kernel, operands, register }: &Instruction,
        instructions: Instructions,
    ) {
        let mut results = std::mem::take(&mut self.registers[*register]);
        let operands: Operands = std::array::from_fn(|at| {
            operands.get(at).map_or(&[][..], |operand| self.bytes(*operand))
        });
        let len = kernel.result().bytes(self.cells.len());
        kernel.run(instructions, operands, &mut cast_slice_mut(&mut results)[..len]);
        self.registers[*register] = results;
    }
}
