//! Zips grids: puts their variables side by side on common axes.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;
use futures::future::try_join_all;

use super::Reindex;
use crate::grid::{Input, Layout, ReadRequest, Reader, RecentChunks, Selection, Source, View};

#[derive(Debug)]
pub(crate) struct Zip {
    inputs: Vec<Arc<Reindex>>,
    variables: Vec<(usize, usize)>,
    /// These three are worked out once. Each window function zips its input with a result of that input, so
    /// a walk through all inputs would double with each.
    is_costly: bool,
    gathers_series: bool,
    reads_per_cell: usize,
    /// Whether a variable has only the axes that it had in its input. A join's have all.
    keeps_dimensions: bool,
}

impl Zip {
    /// Zips grids of one shape. `variables` has each variable's input and its number there, in sorted order.
    pub fn new(inputs: Vec<Arc<Reindex>>, variables: Vec<(usize, usize)>) -> Self {
        Self {
            is_costly: inputs.iter().any(|input| input.is_costly() && input.is_aligned()),
            gathers_series: inputs.iter().any(|input| input.input.source().gathers_series()),
            reads_per_cell: inputs.iter().map(|input| input.reads_per_cell()).max().unwrap_or(1),
            inputs,
            variables,
            keeps_dimensions: false,
        }
    }

    pub fn keeping_dimensions(self, keeps_dimensions: bool) -> Self {
        Self { keeps_dimensions, ..self }
    }

    /// The input that a variable comes from, and its column there.
    pub fn origin(&self, variable: usize) -> (&Arc<Reindex>, usize) {
        let (input, column) = self.variables[variable];
        (&self.inputs[input], column)
    }

    /// The inputs that have any of some variables, each with its numbers for them.
    fn divide(&self, variables: &[usize]) -> Vec<(&Arc<Reindex>, Vec<usize>)> {
        let wanted: Vec<_> = variables.iter().map(|&variable| self.variables[variable]).collect();
        let of_input = |pairs: &[(usize, usize)]| {
            (&self.inputs[pairs[0].0], pairs.iter().map(|(_, variable)| *variable).collect())
        };
        wanted.chunk_by(|a, b| a.0 == b.0).map(of_input).collect()
    }
}

impl Source for Zip {
    fn name(&self) -> String {
        if self.inputs.len() == 1 { "view of" } else { "zip of" }.to_owned()
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        self.inputs.iter().flat_map(|input| input.inputs()).collect()
    }

    /// Tiles follow the chunks of the inputs that are read in place, or else of the largest. The others
    /// keep their blocks from one tile to the next.
    fn layout(&self, variables: &[usize]) -> Layout {
        let mut inputs = self.divide(variables);
        inputs
            .sort_by_key(|(input, _)| (!input.is_aligned(), usize::MAX - input.selection.cells()));
        let mut layout = Layout::flat(self.inputs[0].shape.len(), 0);
        let mut largest = 1;
        for (number, (input, variables)) in inputs.iter().enumerate() {
            let input_layout = input.layout(variables);
            layout.cell_bytes += input_layout.cell_bytes;
            layout.request_bytes += input_layout.request_bytes;
            if input.is_aligned() {
                layout.max_tile_cells = layout.max_tile_cells.min(input_layout.max_tile_cells);
            }
            if number == 0 || input.is_aligned() {
                largest = largest.max(input_layout.chunk_cells());
                layout.follow(input_layout);
            }
        }
        layout.limit_common_chunks(largest);
        layout
    }

    fn is_costly(&self) -> bool {
        self.is_costly
    }

    fn gathers_series(&self) -> bool {
        self.gathers_series
    }

    fn reads_per_cell(&self) -> usize {
        self.reads_per_cell
    }

    fn varies(&self, variable: usize, axis: usize) -> bool {
        !self.keeps_dimensions || !self.is_broadcast(variable, axis)
    }

    fn is_broadcast(&self, variable: usize, axis: usize) -> bool {
        let (input, column) = self.origin(variable);
        input.is_broadcast(column, axis)
    }

    fn reader(self: Arc<Self>, mut request: ReadRequest) -> Result<Arc<dyn Reader>> {
        let inputs = self.divide(&request.variables);
        let common = (inputs.len() > 1).then(|| self.layout(&request.variables));
        if common.is_some() && request.recent.is_none() {
            request.recent = Some(Arc::new(RecentChunks::new(request.allowance.budget)));
        }
        let readers = inputs.into_iter().map(|(input, variables)| {
            let request = ReadRequest { variables, ..request.clone() };
            let rechunked = common.as_ref().and_then(|common| input.rechunked(common, &request));
            rechunked.map_or_else(|| input.clone(), Arc::new).reader(request)
        });
        Ok(Arc::new(ZipReader(readers.collect::<Result<_>>()?)))
    }
}

/// The inputs' readers. All begin a tile at once, so that each is asked for the tiles in their order.
struct ZipReader(Vec<Arc<dyn Reader>>);

#[async_trait]
impl Reader for ZipReader {
    async fn read(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        Ok(try_join_all(self.0.iter().map(|reader| reader.read(tile))).await?.concat())
    }

    async fn peek(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        Ok(try_join_all(self.0.iter().map(|reader| reader.peek(tile))).await?.concat())
    }

    async fn view(&self, tile: &Selection) -> Result<Vec<View>> {
        let views = try_join_all(self.0.iter().map(|reader| reader.view(tile))).await?;
        Ok(views.into_iter().flatten().collect())
    }

    async fn confirm(&self, cells: &Selection) -> Result<()> {
        for reader in &self.0 {
            reader.confirm(cells).await?;
        }
        Ok(())
    }
}
