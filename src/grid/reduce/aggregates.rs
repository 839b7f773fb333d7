//! The aggregate calls of one step, on the cells of a grid, whatever makes their groups.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, Int64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;

use super::{GroupMap, Method, PassOutcome, Reducer};
use crate::grid::expression::CellExpr;
use crate::grid::{Block, Grid, Input, Mask, Selection};

#[derive(Debug)]
pub(crate) struct Aggregates {
    pub grid: Arc<Grid>,
    pub mask: Mask,
    inputs: Vec<Operands>,
    outputs: Vec<Output>,
}

/// The arguments and the `FILTER` of a call. Calls with the same ones share them.
#[derive(Debug)]
struct Operands {
    written: (Vec<Expr>, Option<Expr>),
    arguments: Vec<CellExpr>,
    filter: Mask,
}

#[derive(Debug)]
enum Output {
    /// The number of cells, which needs none of them read.
    Cells,
    Reduced {
        input: usize,
        method: Method,
        data_type: DataType,
    },
}

/// Some outputs that one reducer makes.
#[derive(Clone, Debug)]
pub(crate) struct ReduceJob {
    input: usize,
    pub method: Method,
    outputs: Vec<usize>,
}

impl Aggregates {
    pub fn new(grid: Arc<Grid>, mask: Mask) -> Self {
        Self { grid, mask, inputs: Vec::new(), outputs: Vec::new() }
    }

    /// The cells that are aggregated.
    pub fn input<'a>(&'a self, selection: &'a Selection) -> Input<'a> {
        Input { selection: Some(selection), mask: Some(&self.mask), ..Input::whole(&self.grid) }
    }

    /// Adds an output that counts cells, and returns its number.
    pub fn add_cell_count(&mut self) -> usize {
        self.outputs.push(Output::Cells);
        self.outputs.len() - 1
    }

    /// Adds a call with at least one argument, and returns its output's number.
    pub fn add(
        &mut self,
        method: Method,
        written: (Vec<Expr>, Option<Expr>),
        data_type: &DataType,
        props: &ExecutionProps,
    ) -> Result<usize> {
        let known = self.inputs.iter().position(|input| input.written == written);
        if known.is_none() {
            let arguments =
                written.0.iter().map(|argument| CellExpr::for_cells(&self.grid, argument, props));
            self.inputs.push(Operands {
                arguments: arguments.collect::<Result<_>>()?,
                filter: Mask::new(&self.grid, &written.1, props)?,
                written,
            });
        }
        let input = known.unwrap_or(self.inputs.len() - 1);
        self.outputs.push(Output::Reduced { input, method, data_type: data_type.clone() });
        Ok(self.outputs.len() - 1)
    }

    /// The jobs that make some outputs, sorted by input.
    pub fn jobs(&self, outputs: &[usize]) -> Vec<ReduceJob> {
        let mut jobs = Vec::<ReduceJob>::new();
        for &output in outputs {
            let Output::Reduced { input, method, .. } = &self.outputs[output] else { continue };
            match jobs.iter_mut().position(|job| job.input == *input && job.method.absorb(method)) {
                Some(job) => jobs[job].outputs.push(output),
                None => jobs.push(ReduceJob {
                    input: *input,
                    method: method.clone(),
                    outputs: vec![output],
                }),
            }
        }
        jobs.sort_by_key(|job| job.input);
        jobs
    }

    /// The grid's columns that some jobs read.
    pub fn columns<'a>(&'a self, jobs: &'a [ReduceJob]) -> impl Iterator<Item = usize> + 'a {
        let of_input = |input: &'a Operands| {
            input.filter.columns().chain(input.arguments.iter().flat_map(CellExpr::columns))
        };
        jobs.iter()
            .flat_map(move |job| of_input(&self.inputs[job.input]))
            .chain(self.mask.columns())
            .copied()
    }

    fn type_of(&self, job: &ReduceJob) -> &DataType {
        self.inputs[job.input].arguments[0].data_type()
    }

    /// The bytes of the jobs' states for a group of `cells` cells.
    pub fn state_bytes(&self, jobs: &[ReduceJob], cells: usize) -> usize {
        jobs.iter().map(|job| job.method.bytes(self.type_of(job), cells)).sum::<usize>().max(8)
    }

    /// Starts a reducer for each job, for one of `parts` tasks that share the cells of groups of these
    /// sizes.
    pub fn start(
        &self,
        jobs: &[ReduceJob],
        sizes: &Arc<[usize]>,
        parts: usize,
    ) -> Result<Vec<Box<dyn Reducer>>> {
        jobs.iter().map(|job| job.method.start(self.type_of(job), sizes, parts)).collect()
    }

    /// Updates the reducers with those of some cells that have `passed` the mask.
    pub fn update(
        &self,
        (jobs, reducers): (&[ReduceJob], &mut [Box<dyn Reducer>]),
        (block, cells): (&Block, Range<usize>),
        passed: Option<&BooleanArray>,
        map: &GroupMap,
    ) -> Result<()> {
        let mut reducers = reducers.iter_mut();
        for sharing in jobs.chunk_by(|a, b| a.input == b.input) {
            let Operands { written, arguments, filter } = &self.inputs[sharing[0].input];
            let mask = filter.apply(block, cells.clone(), passed.cloned())?;
            let mut values = Vec::<ArrayRef>::with_capacity(arguments.len());
            for (argument, expr) in arguments.iter().zip(&written.0) {
                values.push(
                    match written.0[..values.len()].iter().position(|other| other == expr) {
                        Some(same) => values[same].clone(),
                        None => argument.where_passing(block, cells.clone(), mask.as_ref())?,
                    },
                );
            }
            for reducer in reducers.by_ref().take(sharing.len()) {
                reducer.update(map, &values, mask.as_ref().map(BooleanArray::values))?;
            }
        }
        Ok(())
    }

    /// Adds the outputs that are done to `done`, and gives the jobs that need another pass.
    pub fn finish(
        jobs: Vec<ReduceJob>,
        reducers: Vec<Box<dyn Reducer>>,
        sizes: &[usize],
        done: &mut Vec<(usize, ArrayRef)>,
    ) -> Result<Vec<ReduceJob>> {
        let mut open = Vec::new();
        for (job, reducer) in jobs.into_iter().zip(reducers) {
            match reducer.finish(sizes)? {
                PassOutcome::Done(columns) => done.extend(job.outputs.into_iter().zip(columns)),
                PassOutcome::Again(method) => open.push(ReduceJob { method, ..job }),
            }
        }
        Ok(open)
    }

    /// Does some jobs on cells that are all at hand, and gives the outputs that are then `done`.
    pub fn reduce_at_once(
        &self,
        mut jobs: Vec<ReduceJob>,
        (block, cells): (&Block, Range<usize>),
        passed: Option<&BooleanArray>,
        (map, sizes): (&GroupMap, &Arc<[usize]>),
    ) -> Result<Vec<(usize, ArrayRef)>> {
        let mut done = Vec::new();
        while !jobs.is_empty() {
            let mut reducers = self.start(&jobs, sizes, 1)?;
            self.update((&jobs, &mut reducers), (block, cells.clone()), passed, map)?;
            jobs = Self::finish(jobs, reducers, sizes, &mut done)?;
        }
        Ok(done)
    }

    /// An output's column, cast to its declared type, once all jobs are done.
    pub fn column(
        &self,
        output: usize,
        done: &[(usize, ArrayRef)],
        sizes: &[usize],
    ) -> Result<ArrayRef> {
        let Output::Reduced { data_type, .. } = &self.outputs[output] else {
            return Ok(Arc::new(Int64Array::from_iter_values(
                sizes.iter().map(|size| *size as i64),
            )));
        };
        let found = done.iter().find(|(number, _)| *number == output);
        Ok(cast(
            &found.ok_or_else(|| internal_datafusion_err!("an output is missing"))?.1,
            data_type,
        )?)
    }
}
