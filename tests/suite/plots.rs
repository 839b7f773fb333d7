//! What is drawn where, read back from the pictures.

use crate::support::{Lab, assert_has};

const MASSES: &str = "SELECT * FROM (VALUES (0, 1, 1.0, 0.5), (0, 2, 10.0, 1.0), (0, 3, 100.0, 20.0), (1, 2, 50.0, 5.0), (1, 3, NULL, NULL)) AS m(state, t, value, error)";
const MATRIX: &str = "SELECT a.value AS internal1, b.value AS internal2, 2.0 * a.value + b.value AS x FROM range(2) a, range(2) b";

fn svg(lab: &Lab, query: &str, options: &str) -> String {
    let ran = lab.run(&["-c", &format!("COPY ({query}) TO 'p.svg' {options}")]);
    assert_eq!(ran.status, Some(0), "{}", ran.err);
    std::fs::read_to_string(lab.path("p.svg")).unwrap()
}

/// One attribute of each element of a kind.
fn attributes(svg: &str, element: &str, name: &str) -> Vec<f64> {
    let elements = svg.lines().filter(|line| line.starts_with(&format!("<{element} ")));
    let value =
        |line: &str| line.split(&format!(" {name}=\"")).nth(1)?.split('"').next()?.parse().ok();
    elements.map(|line| value(line).unwrap()).collect()
}

#[test]
fn points_lie_where_the_scale_says() {
    let lab = Lab::new();
    for (options, ratio) in [("", 10.0), ("OPTIONS (logy true)", 1.0)] {
        let picture = svg(&lab, MASSES, options);
        assert_has(&picture, &["\nt\n", "\nvalue\n", "\nstate = 0\n", "\nstate = 1\n"]);
        // The first series' three points, and its mark in the legend.
        let [a, b, c, _] = attributes(&picture, "circle", "cy")[..] else { panic!("{picture}") };
        assert!(a > b && ((b - c) / (a - b) / ratio - 1.0).abs() < 0.05, "{a} {b} {c}");
        let bars = picture
            .lines()
            .filter(|line| line.starts_with("<polyline") && line.contains("#0072B2"));
        assert_eq!(bars.count(), 3 * 3);
    }
    let picture = svg(
        &lab,
        MASSES,
        "OPTIONS (x 'value', y 't', error 'none', series 'none', xlabel '<b> & \"', width 400)",
    );
    assert_eq!(attributes(&picture, "circle", "cx").len(), 4);
    assert_has(&picture, &["&lt;b&gt; &amp; &quot;", "<svg width=\"400\""]);
}

#[test]
fn a_matrix_is_a_heat_map_with_its_first_row_on_top() {
    let lab = Lab::new();
    assert_eq!(
        lab.run(&["-c", &format!("COPY ({MATRIX}) TO 'm.png' OPTIONS (width 400, height 400)")])
            .status,
        Some(0)
    );
    let bytes = std::io::Cursor::new(std::fs::read(lab.path("m.png")).unwrap());
    let (mut reader, mut pixels) =
        (png::Decoder::new(bytes).read_info().unwrap(), vec![0; 400 * 400 * 3]);
    reader.next_frame(&mut pixels).unwrap();
    let at = |x: usize, y: usize| &pixels[(y * 400 + x) * 3..][..3];
    // Viridis runs from violet to yellow, and its green rises all the way.
    let greens = [at(100, 80), at(250, 80), at(100, 300), at(250, 300)].map(|pixel| pixel[1]);
    assert!(greens.is_sorted_by(|a, b| a < b) && greens[0] < 5 && greens[3] > 225, "{greens:?}");

    let text = lab.run(&["-q", "--format", "csv", "-c", MATRIX, "-c", "\\plot"]).out;
    assert_has(&text, &["internal1\n", "0 ┤·····░░░░░\n", "1 ┤▓▓▓▓▓█████\n"]);
}

#[test]
fn the_last_result_is_drawn_in_characters() {
    let lab = Lab::new();
    let ran = lab.run(&[
        "-q",
        "-c",
        MASSES,
        "-c",
        "SET latticeql.pushdown = true; \\plot log title='a = b'",
    ]);
    assert_has(&ran.out, &["\na = b\nvalue\n", "● state = 0   ■ state = 1", "100 ┤", "┴"]);
    assert_eq!([ran.out.matches('●').count(), ran.out.matches('■').count()], [3 + 1, 1 + 1]);
    assert_has(&ran.err, &["not drawn, being NULL, not finite or not positive: 1 of 5 rows"]);
}

#[test]
fn odd_results_are_drawn_or_refused_and_never_crash() {
    let lab = Lab::new();
    for values in [
        "(1.0)",
        "(0.0), (0.0)",
        "(1, 1e308), (2, -1e308)",
        "(1, 5e-324), (2, 0.0)",
        "(1, 1.0), (2, 1.0000000000000002)",
        "(9223372036854775807, 1.0), (9223372036854775806, 2.0)",
        "('a\u{1b}[2J', 1), (NULL, 2), ('', 'NaN'::DOUBLE)",
        "(DATE '1500-01-01', 1), (DATE '2020-01-01', 2)",
    ] {
        let query = format!("SELECT * FROM (VALUES {values})");
        let ran = lab.run(&["-c", &query, "-c", "\\plot\n\\plot width=10 height=10 kind=line"]);
        assert!(
            ran.status == Some(0) && ran.out.contains('●') && !ran.out.contains('\u{1b}'),
            "{values}: {ran:?}"
        );
        assert!(!attributes(&svg(&lab, &query, ""), "circle", "cx").is_empty(), "{values}");
    }
    std::fs::remove_file(lab.path("p.svg")).unwrap();
    for (query, options, cause) in [
        ("SELECT 'a'", "", "no column of numbers"),
        ("SELECT 1 WHERE false", "", "no rows"),
        ("SELECT -1.0", "OPTIONS (logy true)", "nothing to draw"),
        ("SELECT * FROM range(100000000000)", "", "at most 2097152 rows"),
        (MASSES, "OPTIONS (y 'vlue')", "Did you mean 'value'?"),
        (MASSES, "OPTIONS (width 100000)", "from 300 to 3000"),
        (MASSES, "OPTIONS (ymin 3, ymax 2)", "no range"),
        (
            "SELECT value % 2 AS a, value % 3 AS b, 1.0 FROM range(9)",
            "OPTIONS (kind 'heatmap')",
            "several rows",
        ),
    ] {
        let ran = lab.run(&["-c", &format!("COPY ({query}) TO 'p.svg' {options}")]);
        assert_eq!((ran.status, lab.path("p.svg").exists()), (Some(1), false));
        assert_has(&ran.err, &[cause]);
    }
}

#[test]
fn a_line_has_gaps_for_nulls_and_runs_to_the_frame_for_outliers() {
    let strokes = |values: &str, options: &str| {
        let picture = svg(
            &Lab::new(),
            &format!("SELECT * FROM (VALUES {values})"),
            &format!("OPTIONS (kind 'line'{options})"),
        );
        picture
            .lines()
            .filter(|line| line.starts_with("<polyline") && line.contains("#0072B2"))
            .count()
    };
    assert_eq!(strokes("(1, 1.0), (2, 2.0), (3, NULL), (4, 1.0), (5, 2.0)", ""), 2);
    assert_eq!(strokes("(1, 1.0), (2, 50.0), (3, 1.0)", ", ymax 2"), 2);
}

#[test]
fn the_columns_get_the_roles_that_their_order_and_names_suggest() {
    for (query, up, across, legend) in [
        (
            "SELECT * FROM (VALUES (8, 5.7, 0.5, 0.1), (8, 5.8, 0.6, 0.1), (16, 6.0, 0.7, 0.1)) v(l, beta, plaq, err)",
            "plaq",
            "beta",
            "● l = 8   ■ l = 16",
        ),
        (
            "SELECT avg(x), time FROM (VALUES (1, 0.5), (2, 0.7)) v(time, x) GROUP BY time",
            "avg(v.x)",
            "time",
            "time",
        ),
        (
            "SELECT date_bin('1 month', to_timestamp(value * 3e6)) AS time, value * 0.5 AS tas FROM range(12)",
            "tas",
            "time",
            "1970-07",
        ),
    ] {
        let text = Lab::new().run(&["-c", query, "-c", "\\plot"]).out;
        assert_has(&text, &[&format!("+\n{up}\n"), &format!("  {across}\n"), legend]);
    }
}

#[test]
fn a_band_lies_beneath_its_points() {
    let lab = Lab::new();
    let rows = "SELECT * FROM (VALUES (1, 1.0, 0.1, NULL, NULL), (2, 2.0, 0.1, 3.0, 1.0), (3, 4.0, 0.1, 3.0, 1.0),
        (4, NULL, NULL, 3.0, 1.0)) AS m(t, value, error, fit, fit_error)";
    let picture = svg(&lab, rows, "OPTIONS (band 'fit')");
    assert!(picture.find("<polygon").unwrap() < picture.find("<circle").unwrap());
    let outline = picture.lines().find(|line| line.starts_with("<polygon")).unwrap();
    let corners = outline.split("points=\"").nth(1).unwrap().split('"').next().unwrap();
    let heights = &attributes(&picture, "circle", "cy")[1..];
    for corner in corners.split_whitespace() {
        assert!(heights.contains(&corner.split_once(',').unwrap().1.parse().unwrap()), "{corner}");
    }
    let ran = lab.run(&["-q", "-c", rows, "-c", "\\plot band=fit"]);
    assert!(ran.out.contains('░') && ran.err.is_empty(), "{}", ran.err);
}

#[test]
fn latex_merges_errors_and_escapes_text() {
    let lab = Lab::new();
    let rows = r"SELECT * FROM (VALUES ('[a_1] 5% \x', 1.54, 0.069, -2e-9, 1e-10), ('&', NULL, NULL, 1.0, NULL))
        AS m(the_name, value, error, f, f_error)";
    let expected = r"\begin{tabular}{lrr}
\hline
the\_name & value & f \\
\hline
{[}a\_1] 5\% \textbackslash{}x & 1.540(69) & $-2.00(10)\times 10^{-9}$ \\
\& & -- & 1.0 \\
\hline
\end{tabular}
";
    assert_eq!(lab.run(&["-q", "--format", "latex", "-c", rows]).out, expected);
    lab.run(&["-c", &format!("COPY ({rows}) TO 't.tex'")]);
    assert_eq!(std::fs::read_to_string(lab.path("t.tex")).unwrap(), expected);
}
