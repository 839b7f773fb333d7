//! Offers text files to the inference of a grid: each block, parsed and cached, is one piece of the rows.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, BooleanArray};
use datafusion::common::Result;
use futures::TryStreamExt;

use super::block_cache::ParsedBlock;
use super::table::TextFiles;
use crate::grid::Meter;
use crate::grid::from_rows::{DeriveLabels, Pieces};
use crate::storage::StatementCache;

#[derive(Debug)]
pub(crate) struct TextPieces {
    files: Arc<TextFiles>,
    pieces: Vec<TextPiece>,
}

#[derive(Debug)]
struct TextPiece {
    file: usize,
    rows: Arc<ParsedBlock>,
    wanted: Option<BooleanArray>,
}

impl TextPiece {
    fn len(&self) -> usize {
        self.wanted.as_ref().map_or(self.rows.len, BooleanArray::true_count)
    }
}

impl TextPieces {
    pub async fn open(
        files: Arc<TextFiles>,
        keeper: &StatementCache,
        cores: usize,
        meter: Arc<dyn Meter>,
    ) -> Result<Self> {
        let (cache, mut pieces) = (files.block_cache(Some(keeper)).await?, Vec::new());
        let mut blocks = files.parsed_blocks(files.parts(), cache, 2 * cores, meter);
        while let Some((file, rows)) = blocks.try_next().await? {
            if !rows.is_cached {
                return Err(files.place(file).problem("there is no room to keep its rows"));
            }
            let piece = TextPiece { file, wanted: files.wanted(file, &rows)?, rows };
            pieces.extend(Some(piece).filter(|piece| piece.len() > 0));
        }
        Ok(Self { files, pieces })
    }
}

#[async_trait]
impl Pieces for TextPieces {
    fn lengths(&self) -> Vec<usize> {
        self.pieces.iter().map(TextPiece::len).collect()
    }

    async fn read(&self, piece: usize, column: usize, _: &dyn Meter) -> Result<ArrayRef> {
        let TextPiece { file, rows, wanted } = &self.pieces[piece];
        self.files.columns.column(column, rows, wanted.as_ref(), self.files.place(*file))
    }

    fn derived(&self, column: usize) -> Option<(usize, DeriveLabels)> {
        self.files.columns.derived(column)
    }
}
