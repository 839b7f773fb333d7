//! The fuzz targets, of which `FUZZ_TARGET` names one. See `run`.
#![no_main]

mod statements;
mod tables;

use std::sync::LazyLock;

use latticeql::{CorrelatorTable, ZarrTable};

use self::tables::{Files, query, read};

type Target = fn(&[u8]);

static TARGET: LazyLock<Target> =
    LazyLock::new(|| match std::env::var("FUZZ_TARGET").unwrap_or_default().as_str() {
        // Content tells the two apart, so only their seeds differ.
        "binary" | "text" => correlator_file,
        "metadata" => store,
        "times" => time_axis,
        "codecs" => chunk,
        "netcdf" | "hdf5" => array_file,
        "references" => references,
        "foreign" => foreign_file,
        "layout" => laid_out_file,
        "columns" => columns_file,
        "regions" => region_file,
        "splitter" => statements::split,
        other => panic!("there is no target '{other}'"),
    });

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));

/// A byte that chooses the table, then the file.
fn correlator_file(input: &[u8]) {
    let Some((choice, file)) = input.split_first() else { return };
    let files = Files::new([("file", file)]);
    let table = match choice % 4 {
        0 => CorrelatorTable::vevs([files.url("file")]),
        1 => CorrelatorTable::operators([files.url("file")]),
        2 => CorrelatorTable::correlators([files.url("file"), files.url("file")]),
        _ => CorrelatorTable::correlators([files.url("file")]),
    };
    let table = table.partial(choice & 4 != 0);
    let table = if choice & 8 == 0 { table } else { table.nop(2).mc_start(5) };
    read(table.open(files.session()), &files);
}

/// A byte that chooses the options, then another program's file.
fn foreign_file(input: &[u8]) {
    let Some((choice, file)) = input.split_first() else { return };
    let files = Files::new([("file.1", file), ("file.2", file)]);
    let table = CorrelatorTable::correlators([files.url(if choice & 8 == 0 {
        "file.1"
    } else {
        "file.*"
    })]);
    let table = match choice % 8 {
        0 => table.column("t", 1).column("correlation", 2),
        1 => table.column("mc_time", 1).column("t", 2).column("correlation", 3),
        2 => table.pattern("{channel}.{operator1}{operator2}"),
        3 => table.part("imag"),
        _ => table,
    };
    read(table.open(files.session()), &files);
}

/// A byte that chooses the options, lines with the layouts of the header and the record, then the file.
fn laid_out_file(input: &[u8]) {
    let Some((choice, rest)) = input.split_first() else { return };
    let Some((header, rest)) = first_line(rest) else { return };
    let Some((record, file)) = first_line(rest) else { return };
    let [header, record] = [header, record].map(|layout| layout.replace('\'', "''"));
    let (endian, fortran, partial) =
        (["little", "big"][usize::from(choice & 1)], choice & 2 != 0, choice & 4 != 0);
    query(&format!(
        "read_binary('{}', header => '{header}', record => '{record}', endian => '{endian}', fortran => {fortran}, partial => {partial})",
        Files::new([("file", file)]).url("file")
    ));
}

/// A table of numbers in text.
fn columns_file(input: &[u8]) {
    query(&format!("read_columns('{}')", Files::new([("file", input)]).url("file")));
}

/// A line with the file's ending, then the file. A shapefile's `.dbf` follows after the word `dbf!`.
fn region_file(input: &[u8]) {
    let Some((ending @ ("json" | "shp" | "csv"), rest)) = first_line(input) else { return };
    let cut = rest.windows(4).position(|word| word == b"dbf!");
    let (shapes, table) = cut.map_or((rest, &[][..]), |at| (&rest[..at], &rest[at + 4..]));
    let array = br#"{"zarr_format": 2, "shape": [3, 4], "chunks": [3, 4], "dtype": "|u1",
        "order": "C", "fill_value": 0, "compressor": null, "filters": null}"#;
    let name = format!("regions.{ending}");
    let files = Files::new([(&*name, shapes), ("regions.dbf", table), ("g/.zarray", array)]);
    let grid =
        format!("SELECT dim_0 * 40 AS lat, dim_1 * 90 AS lon FROM read_zarr('{}')", files.url("g"));
    query(&format!("in_regions(({grid}), '{}')", files.url(&name)));
}

/// A NetCDF or HDF5 file.
fn array_file(input: &[u8]) {
    let files = Files::new([("file.nc", input)]);
    read(ZarrTable::new([files.url("file.nc")]).open(files.session()), &files);
}

/// A list of references, which may name the file `values`.
fn references(input: &[u8]) {
    let files = Files::new([("list.json", input), ("values", &[7; 64])]);
    read(ZarrTable::new([files.url("list.json")]).open(files.session()), &files);
}

/// Files, each as its name, a line end and its content, with the byte 0xff between them.
fn store(input: &[u8]) {
    let files = input.split(|byte| *byte == 0xff).filter_map(first_line);
    read_store(&Files::new(files));
}

/// An array's metadata, a line end, and the array's first chunk.
fn chunk(input: &[u8]) {
    let Some((document, chunk)) = first_line(input) else { return };
    let name = if document.contains("node_type") { "zarr.json" } else { ".zarray" };
    let chunks = ["0", "0.0", "c/0", "c/0/0"].map(|key| (key, chunk));
    read_store(&Files::new(chunks.into_iter().chain([(name, document.as_bytes())])));
}

/// Lines with the units, the calendar and the type, then the stored counts.
fn time_axis(input: &[u8]) {
    let Some((units, rest)) = first_line(input) else { return };
    let Some((calendar, rest)) = first_line(rest) else { return };
    let is_number = |(dtype, _): &(&str, _)| !dtype.contains(['S', 'U', 'V']);
    let Some((dtype, counts)) = first_line(rest).filter(is_number) else { return };
    let len = counts.len() / 8;
    let array = format!(
        r#"{{"zarr_format": 2, "shape": [{len}], "chunks": [{len}], "dtype": {dtype:?},
            "order": "C", "fill_value": null, "compressor": null, "filters": null}}"#
    );
    let attributes =
        format!(r#"{{"_ARRAY_DIMENSIONS": ["t"], "units": {units:?}, "calendar": {calendar:?}}}"#);
    read_store(&Files::new([
        (".zgroup", br#"{"zarr_format": 2}"#.as_slice()),
        ("t/.zarray", array.as_bytes()),
        ("t/.zattrs", attributes.as_bytes()),
        ("t/0", &counts[..8 * len]),
    ]));
}

fn read_store(files: &Files) {
    read(ZarrTable::new([files.url("")]).open(files.session()), files);
}

fn first_line(input: &[u8]) -> Option<(&str, &[u8])> {
    let end = input.iter().position(|byte| *byte == b'\n')?;
    Some((str::from_utf8(&input[..end]).ok()?, &input[end + 1..]))
}
