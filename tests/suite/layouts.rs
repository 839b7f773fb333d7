//! `read_binary` and `read_columns`, on files that are made here byte by byte.

use proptest::prelude::*;
use proptest::sample::select;

use crate::ensemble::{SMALL, spelled};
use crate::stores::indices;
use crate::support::{Lab, assert_has, for_cases};

/// The dimensions `a` and `b` have these lengths.
const LENS: [usize; 2] = [3, 4];

#[derive(Clone, Debug)]
struct Layout {
    /// Each field's type, and its dimensions as numbers.
    fields: Vec<(&'static str, Vec<usize>)>,
    is_big_endian: bool,
    fortran: bool,
    mmap: bool,
}

fn layout() -> impl Strategy<Value = Layout> {
    let field = (
        select(vec!["u1", "i2", "i4", "f4", "f8"]),
        select(vec![vec![], vec![0], vec![1], vec![1, 0]]),
    );
    let last = (select(vec!["i8", "f8"]), Just(vec![0, 1]));
    (last, prop::collection::vec(field, 0..4), any::<[bool; 3]>()).prop_map(
        |(first, others, [big, fortran, mmap])| Layout {
            fields: [vec![first], others].concat(),
            is_big_endian: big,
            fortran,
            mmap,
        },
    )
}

/// The value of a field in a cell `[record, a, b]`.
fn value(field: usize, dims: &[usize], cell: &[usize]) -> usize {
    field + 5 * dims.iter().fold(cell[0], |number, dim| number * LENS[*dim] + cell[dim + 1]) % 250
}

impl Layout {
    fn bytes(&self, code: &str, value: usize) -> Vec<u8> {
        let mut bytes = match code {
            "f4" => (value as f32).to_le_bytes().to_vec(),
            "f8" => (value as f64).to_le_bytes().to_vec(),
            _ => value.to_le_bytes()[..code[1..].parse().unwrap()].to_vec(),
        };
        if self.is_big_endian {
            bytes.reverse();
        }
        bytes
    }

    fn framed(&self, bytes: Vec<u8>) -> Vec<u8> {
        let marker = if self.fortran { self.bytes("i4", bytes.len()) } else { Vec::new() };
        [&marker[..], &bytes, &marker].concat()
    }

    fn file(&self, records: std::ops::Range<usize>) -> Vec<u8> {
        let mut file = self.framed([self.bytes("u1", records.start), self.bytes("i2", 7)].concat());
        for record in records {
            let fields = self.fields.iter().enumerate().flat_map(|(field, (code, dims))| {
                indices(&Vec::from_iter(dims.iter().map(|dim| LENS[*dim]))).into_iter().flat_map(
                    move |index| {
                        let mut cell = [record, 0, 0];
                        dims.iter().zip(index).for_each(|(dim, position)| cell[dim + 1] = position);
                        self.bytes(code, value(field, dims, &cell))
                    },
                )
            });
            file.extend(self.framed(fields.collect()));
        }
        file
    }

    fn call(&self) -> String {
        let field = |(number, (code, dims)): (usize, &(&str, Vec<usize>))| {
            let dims =
                Vec::from_iter(dims.iter().map(|dim| ["a = n / 2", "b = (n + 1) - 2 * 2"][*dim]));
            format!("v{number} {code}[{}]", dims.join(", ")).replace("[]", "")
        };
        let record = Vec::from_iter(self.fields.iter().enumerate().map(field)).join(", ");
        let (Self { fortran, mmap, .. }, endian) =
            (self, if self.is_big_endian { "big" } else { "little" });
        format!(
            "read_binary('$DIR/f.*', header => 'start u1, n i2', record => '{record}', endian => '{endian}', fortran => {fortran}, mmap => {mmap})"
        )
    }
}

type Filter = (&'static str, fn(&[usize]) -> bool);

#[test]
fn any_layout_gives_the_values_that_were_written() {
    let filters: Vec<Filter> = vec![
        ("true", |_| true),
        ("record % 2 = 1", |cell| cell[0] % 2 == 1),
        ("b = 2", |cell| cell[2] == 2),
        ("a = b AND record > 1", |cell| cell[1] == cell[2] && cell[0] > 1),
        ("record = a AND b <> 1", |cell| cell[0] == cell[1] && cell[2] != 1),
    ];
    for_cases(40, 1.0, (layout(), select(filters)), async |(layout, (filter, passes))| {
        let lab = Lab::with(2, 7);
        for (number, records) in [0..2, 2..2, 2..5].into_iter().enumerate() {
            lab.write(&format!("f.{number}"), layout.file(records));
        }
        let row = |cell: &Vec<usize>| {
            let values =
                layout.fields.iter().enumerate().map(|(field, (_, dims))| value(field, dims, cell));
            Vec::from_iter(
                cell.iter().copied().chain(values).chain([if cell[0] < 2 { 0 } else { 2 }, 7]),
            )
        };
        let expected = Vec::from_iter(
            indices(&[5, LENS[0], LENS[1]]).iter().filter(|cell| passes(cell)).map(row),
        );
        let rows = format!("FROM {} WHERE {filter}", layout.call());
        let found = lab.text(&format!("SELECT * {rows} ORDER BY 1, 2, 3")).await.replace(".0", "");
        let found =
            Vec::from_iter(found.split_whitespace().map(|cell| cell.parse::<usize>().unwrap()));
        assert_eq!(found, expected.concat(), "{rows}");
        let total = format!("SELECT CAST(sum(v0) AS BIGINT) {rows}");
        assert_eq!(
            lab.text(&total).await,
            expected.iter().map(|row| row[3]).sum::<usize>().to_string()
        );
        lab.plan(&total).await.contains("groups of")
    });
}

fn integers(values: &[i32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

#[tokio::test]
async fn a_file_that_does_not_fit_its_layout_is_named_with_the_cause() {
    let lab = Lab::new();
    lab.write("f", integers(&[2, 10, 11, 20, 21]));
    lab.write("f.2", integers(&[1, 10]));
    lab.write("short", integers(&[2, 10, 11, 20]));
    lab.write("marked", integers(&[4, 1, 4, 4, 2, 5, 4, 3, 4]));
    let usual = "header => 'n i4', record => 'x i4[t = n]'";
    let with_record = |record: &str| format!("'$DIR/f', header => 'n i4', record => '{record}'");
    for (arguments, words) in [
        (
            format!("'$DIR/short', {usual}"),
            "short: the layout does not add up to the file's 16 bytes: with n = 2, a header of 4 bytes and 2 records of 8 bytes take 20, and 1 take 12",
        ),
        (format!("'$DIR/short', {usual}"), "partial => true"),
        (
            format!("'$DIR/f', {usual}, endian => 'big'"),
            "with n = 33554432, a header of 4 bytes and 1 record of 134217728 bytes take 134217732. The layout fits with endian => 'little'",
        ),
        (
            format!("'$DIR/f*', {usual}"),
            "f.2: with n = 1, its records have another shape than those of f",
        ),
        (
            "'$DIR/f', header => 'n >i4, list f8[n]', record => 'x u1'".to_owned(),
            "f: with n = 33554432, the header takes at least 268435460 bytes, but the file has 20",
        ),
        (
            "'$DIR/f', header => 'n >i4', record => 'x f8[i = n, j = n, k = n]'".to_owned(),
            "the field x is larger than any file",
        ),
        (
            "'$DIR/f', header => 'n f4', record => 'x u1[t = n]'".to_owned(),
            "which is no whole number",
        ),
        (
            "'$DIR/marked', record => 'x i4', fortran => true".to_owned(),
            "marked: the record marker at byte 20 is 5, but the layout has 4 bytes",
        ),
        (
            "'$DIR/marked', record => 'x f8', fortran => true".to_owned(),
            "marked: the record marker at byte 0 is 4, but the layout has 8 bytes",
        ),
        (with_record("x i4[t = n - 3]"), "with n = 2, it is -1"),
        (with_record("x i4[t = n / (n - 2)]"), "2 / 0 cannot be worked out"),
        (
            with_record("x i4[t = nn]"),
            "'nn' is no earlier field of the header, and no dimension. Did you mean 'n'?",
        ),
        (with_record("x i4[n]"), "a dimension needs a name"),
        (with_record("x i4[t = n, t]"), "has the dimension t twice"),
        (with_record("x i4[t = n], y u1[t = 8]"), "t is 8 here, but 2 before"),
        (with_record("n i4"), "two columns the name 'n'"),
        (with_record("x double"), "the option record: expected the type of x"),
        (with_record("x i4[t = n"), "expected ']', found the end"),
        (with_record(&format!("x i4[t = {}", "(".repeat(5000))), "nested more than 32 deep"),
        ("'$DIR/f'".to_owned(), "give the layout of a record"),
    ] {
        assert_has(&lab.error(&format!("SELECT * FROM read_binary({arguments})")).await, &[words]);
    }
}

#[tokio::test]
async fn headers_padding_and_growing_files() {
    let lab = Lab::new();
    lab.write("run.5", integers(&[1, 2, 70, 80, -1, 0, 10, 11, -1]));
    let layout = "header => 'sizes i4[2], times i4[t = sizes[2]], _ V4', record => 'nc i4, x i4[t], _ i4[sizes[1]]'";
    lab.rows(&format!(
        "CREATE VIEW b AS SELECT * FROM read_binary('$DIR/run.{{mc_time}}', {layout}, partial => true)"
    ))
    .await;
    assert_eq!(lab.rows("SELECT * FROM b").await, ["0 0 5 0 10 [1, 2] 70", "0 1 5 0 11 [1, 2] 80"]);
    let mut file = std::fs::File::options().append(true).open(lab.path("run.5")).unwrap();
    std::io::Write::write_all(&mut file, &integers(&[4, 20, 21, -1, 8])).unwrap();
    assert_eq!(lab.text("SELECT max(record), sum(x) FROM b").await, "1 62");
    let alone = format!(
        "SELECT sum(nc) FROM read_binary('$DIR/run.5', {layout}, partial => true, variables => ['nc'])"
    );
    assert_eq!(lab.text(&alone).await, "4");
}

#[tokio::test]
async fn a_correlator_file_is_one_layout_among_others() {
    let lab = Lab::new();
    lab.write("corr", SMALL.correlators(1..4, spelled));
    lab.rows("CREATE EXTERNAL TABLE b STORED AS BINARY LOCATION '$DIR/corr' OPTIONS (header '_ f8[3], lt f8, _ V24, nop f8, nbl f8', record 'c f8[i = nop * nbl, j = i, t = lt // 2 + 1]')").await;
    let renamed = "SELECT record + 1 AS mc_time, i + 1 AS internal1, j + 1 AS internal2, t + 1 AS time, c AS correlation FROM b";
    assert_eq!(lab.rows(renamed).await, lab.rows("SELECT mc_time, internal1, internal2, time, correlation FROM read_correlators('$DIR/corr')").await);
    assert!(
        lab.rows(&format!("SELECT * FROM violations('complete_grid', ({renamed}))"))
            .await
            .is_empty()
    );
}

#[tokio::test]
async fn tables_of_numbers_as_people_write_them() {
    let lab = Lab::new();
    for (text, names, rows) in [
        ("1 0.5\n\n2 1.5D1 # why?\n", "column_1 column_2", "1 0.5|2 15.0"),
        ("# beta = 6\n# traj dH\n# ----\n1 -1\n# restart\n2 NaN\n", "traj dH", "1 -1.0|2 NaN"),
        (
            "Run 7 of 9\nt\tflow time\n[a]\t[fm]\n1\t2\nt\tflow time\n3\t4\n",
            "t flow time",
            "1 2|3 4",
        ),
        ("a,b,c\n1,,\n2,NA,\n3,0.5,\n", "a b c", "1 NULL NULL|2 NULL NULL|3 0.5 NULL"),
        ("Q\n1,25\n-3\n", "Q", "1.25|-3.0"),
        (",0,1\n0,0.5,0.25\n", "column_1 column_2 column_3", "0 0.5 0.25"),
        ("n step dH\n1 accepted 0.5\n2 rejected 3\n", "n step dH", "1 accepted 0.5|2 rejected 3.0"),
    ] {
        lab.write("log", text);
        let sql = "SELECT * EXCEPT (line) FROM read_columns('$DIR/log')";
        let schema = lab.stream(sql).await.unwrap().schema();
        assert_eq!(
            Vec::from_iter(schema.fields().iter().map(|field| field.name().as_str())).join(" "),
            names
        );
        assert_eq!(lab.rows(sql).await.join("|"), rows);
    }
    for (text, words) in [
        ("1 2\n3\n", "log: the file is ragged: line 2 has 1 columns"),
        ("1 2\n3 *****\n", "line 2, column 2: the field is asterisks"),
        ("1 0.5\n2 oops\n3 0.5\n", "line 2, column 2: expected a number, found 'oops'"),
        ("x1 0.5\n2 0.5\n", "the line 'x1 0.5' is neither a header nor numbers"),
        ("Q\nabout 1\n2\n", "the line 'about 1' is neither"),
        ("1 1.5E-01\n2 2.5E-0", "the file looks cut off"),
        ("a;b\n0,5;1.250\n", "'1.250' is ambiguous"),
        ("line a\n1 2\n", "two columns 'line'"),
        ("0,1\n1,0.5\n", "the line '0,1' is neither"),
        ("just words\n", "no line of numbers"),
    ] {
        lab.write("log", text);
        assert_has(&lab.error("SELECT * FROM read_columns('$DIR/log')").await, &[words]);
    }
}

#[tokio::test]
async fn lines_count_on_across_the_files_of_one_configuration() {
    let lab = Lab::new();
    for (name, text) in
        [("c10.a", "# x\n3\n"), ("c10.b", "4\n5\n"), ("c9.a", "1\n2\n"), ("other", "y\n1\n")]
    {
        lab.write(name, text);
    }
    assert_eq!(
        lab.rows("SELECT * FROM read_columns('$DIR/c{mc_time}.*')").await,
        ["9 1 1", "9 2 2", "10 1 3", "10 2 4", "10 3 5"]
    );
    let last = "SELECT line, q, file FROM read_columns('$DIR/c*', names => ['q'], filename => true) WHERE q = 5";
    assert_eq!(lab.text(last).await, "5 5 c10.b");
    assert_has(
        &lab.error("SELECT * FROM read_columns(['$DIR/c10.a', '$DIR/other'])").await,
        &["other: has the columns y, but c10.a has x"],
    );
    assert_has(
        &lab.error("SELECT * FROM read_columns('$DIR/c9.a', names => ['a', 'b'])").await,
        &["has 1 columns, but names has 2"],
    );
}
