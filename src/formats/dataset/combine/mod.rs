//! Makes one table of files that do not just follow each other, such as those of CMIP.
//!
//! Files with the same variables are concatenated: as they are, or with `align => 'outer'` as a [`stack`] of members.
//! The grids of different variables are then [merged](merge). Both put their grids on [`common_axes`].

mod common_axes;
mod merge;
mod stack;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use datafusion::common::Result;

use super::concat_axis::ScalarCoordinates;
use super::open::{Dataset, Member};
use super::options::Alignment;
use super::table::{self, Files, Opening, concatenated};
use crate::formats::zarr::chunks::ChunkFetcher;
use crate::grid::{Grid, Input, Layout, ReadRequest, Reader, Source, Unmetered};
use crate::storage::{Location, Storage};

/// A grid of some of the files.
struct Part {
    grid: Arc<Grid>,
    /// The grids of stores that it is made of.
    stored: Vec<Arc<Grid>>,
    /// Its first file, for messages.
    name: String,
}

impl Part {
    async fn of(files: Files, opening: &Opening) -> Result<Self> {
        let name = files.locations.first().map(ToString::to_string).unwrap_or_default();
        let grid = Arc::new(concatenated(files, opening).await?);
        Ok(Self { stored: vec![grid.clone()], grid, name })
    }
}

pub(super) async fn open(locations: Vec<Location>, opening: Opening) -> Result<Grid> {
    let mut groups = groups(&locations, &opening).await?;
    let stack_dim = stack_dim(&groups, &opening).await?;
    if groups.len() == 1 && stack_dim.is_none() {
        let (files, opening) = groups.remove(0);
        return concatenated(files, &opening).await;
    }
    let mut parts = Vec::new();
    for (files, mut opening) in groups {
        // The positions are those of the whole table.
        opening.options.indices = false;
        opening.options.concat_dim = stack_dim.clone().or(opening.options.concat_dim);
        parts.push(match &stack_dim {
            Some(dim) => stack::stacked(files, dim, &opening).await?,
            None => Part::of(files, &opening).await?,
        });
    }
    let merged = merge::merged(&parts, &opening).await?;
    let stored = parts.into_iter().flat_map(|part| part.stored).collect();
    let source = CombinedFiles { merged: merged.source().clone(), stored, locations, opening };
    Ok(merged.with_source(Arc::new(source), Vec::new()))
}

/// The dimension along which files follow each other, if they are first to be aligned along the others: `concat_dim`, or
/// the one scalar coordinate in which they differ.
async fn stack_dim(groups: &[(Files, Opening)], opening: &Opening) -> Result<Option<String>> {
    let several = groups.iter().find(|(files, _)| files.datasets.len() > 1);
    let Some((files, _)) = several.filter(|_| opening.options.align == Alignment::Outer) else {
        return Ok(None);
    };
    if opening.options.concat_dim.is_some() {
        return Ok(opening.options.concat_dim.clone());
    }
    let fetcher = ChunkFetcher::new(opening.cache.clone(), Arc::new(Unmetered));
    let mut differing = ScalarCoordinates::of(&files.datasets, &fetcher).await?.differing;
    Ok(differing.pop().filter(|_| differing.is_empty()))
}

/// Opens the files in groups of the same variables.
async fn groups(locations: &[Location], opening: &Opening) -> Result<Vec<(Files, Opening)>> {
    match (opening.files(locations).await, &opening.options.variables) {
        (Ok(files), _) => {
            Ok(by_variables(files).into_iter().map(|files| (files, opening.clone())).collect())
        }
        (Err(error), Some(wanted)) if locations.len() > 1 => {
            groups_with(wanted, locations, opening).await.ok().flatten().ok_or(error)
        }
        (Err(error), _) => Err(error),
    }
}

/// The groups that have any of some variables, each with those that it has. `None` unless all are found.
async fn groups_with(
    wanted: &[String],
    locations: &[Location],
    opening: &Opening,
) -> Result<Option<Vec<(Files, Opening)>>> {
    let with_variables = |variables| {
        let mut opening = opening.clone();
        opening.options.variables = variables;
        opening
    };
    let (mut groups, mut found) = (Vec::new(), BTreeSet::new());
    for files in by_variables(with_variables(None).files(locations).await?) {
        let has =
            |name: &&String| files.datasets.iter().any(|dataset| dataset.member(name).is_some());
        let own = Vec::from_iter(wanted.iter().filter(has).cloned());
        if !own.is_empty() {
            found.extend(own.clone());
            let opening = with_variables(Some(own));
            groups.push((opening.files(&files.locations).await?, opening));
        }
    }
    Ok((found.len() == wanted.len() && !groups.is_empty()).then_some(groups))
}

/// The arrays that a file is there for: those with all its dimensions.
fn main_variables(dataset: &Dataset) -> BTreeSet<String> {
    let is_main =
        |member: &&Member| !member.is_coordinate && member.dims.len() == dataset.dims.len();
    dataset.members.iter().filter(is_main).map(|member| member.name.clone()).collect()
}

/// Groups files by their variables. All stay together if some have a part of another's, so that the error says which.
fn by_variables(files: Files) -> Vec<Files> {
    let mut kinds = Vec::<BTreeSet<String>>::new();
    let mut number_of = |dataset: &Dataset| {
        let names = main_variables(dataset);
        kinds.iter().position(|kind| *kind == names).unwrap_or_else(|| {
            kinds.push(names);
            kinds.len() - 1
        })
    };
    let numbers = Vec::from_iter(files.datasets.iter().map(&mut number_of));
    let distinct = BTreeSet::from_iter(kinds.iter().flatten()).len();
    if distinct < kinds.iter().map(|kind| kind.len().max(1)).sum() || kinds.is_empty() {
        return vec![files];
    }
    let mut groups = Vec::from_iter(kinds.iter().map(|_| Files::default()));
    for ((location, dataset), number) in
        files.locations.into_iter().zip(files.datasets).zip(numbers)
    {
        groups[number].locations.push(location);
        groups[number].datasets.push(dataset);
    }
    groups
}

/// The source of such a table.
#[derive(Debug)]
pub(crate) struct CombinedFiles {
    merged: Arc<dyn Source>,
    stored: Vec<Arc<Grid>>,
    pub locations: Vec<Location>,
    opening: Opening,
}

#[async_trait]
impl Source for CombinedFiles {
    fn name(&self) -> String {
        self.merged.name()
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        self.stored.iter().map(|grid| Input::whole(grid)).collect()
    }

    fn layout(&self, variables: &[usize]) -> Layout {
        self.merged.layout(variables)
    }

    async fn refresh(&self, start: Option<SystemTime>) -> Result<Option<Grid>> {
        let Opening { options, cache, storage, .. } = &self.opening;
        let storage = &Storage { statement_start: start, ..storage.clone() };
        for grid in &self.stored {
            if grid.source().refresh(start).await?.is_some() {
                return table::open(self.locations.clone(), options, cache.clone(), storage)
                    .await
                    .map(Some);
            }
        }
        Ok(None)
    }

    fn varies(&self, variable: usize, axis: usize) -> bool {
        self.merged.varies(variable, axis)
    }

    fn repeats(&self, variable: usize, axis: usize) -> bool {
        !self.merged.varies(variable, axis)
    }

    fn reader(self: Arc<Self>, request: ReadRequest) -> Result<Arc<dyn Reader>> {
        self.merged.clone().reader(request)
    }
}
