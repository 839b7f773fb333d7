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

/// The height in the picture of each of some labels, counted from its top.
fn heights(svg: &str, labels: &[&str]) -> Vec<f64> {
    let height = |label: &&str| {
        let before = &svg
            [..svg.find(&format!("\n{label}\n")).unwrap_or_else(|| panic!("no {label}: {svg}"))];
        attributes(before.lines().last().unwrap(), "text", "y")[0]
    };
    labels.iter().map(height).collect()
}

/// Writes a NetCDF file whose dimension `z` has some attributes, with `v = z / 100 + lat`.
fn write_levels(lab: &Lab, data_type: &str, attributes: &str) {
    let sql = format!(
        r#"COPY (SELECT lat, z::{data_type} AS z, z / 100.0 + lat AS v FROM (VALUES (0.0), (10.0)) a(lat), (VALUES (200), (600), (1000)) b(z))
        TO 'z.nc' OPTIONS (dims 'lat,z', overwrite true, attributes '{{"z": {attributes}, "v": {{"units": "Pa"}}}}')"#
    );
    assert_eq!(lab.run(&["-c", &sql]).status, Some(0));
}

#[test]
fn pressure_and_depth_grow_downwards_and_height_upwards() {
    let lab = Lab::new();
    for (data_type, described, grows_down) in [
        ("DOUBLE", r#"{"units": "hPa"}"#, true),
        ("DOUBLE", r#"{"units": "m", "positive": "down"}"#, true),
        ("INT", r#"{"units": "m", "positive": "up"}"#, false),
    ] {
        write_levels(&lab, data_type, described);
        let profile = "SELECT z, avg(v) AS v FROM 'z.nc' GROUP BY z";
        for (query, options) in [
            (profile, ""),
            (profile, "OPTIONS (x 'v', y 'z')"),
            ("SELECT lat, z, v FROM 'z.nc'", ""),
            ("SELECT z, lat, v FROM 'z.nc'", "OPTIONS (x 'lat', y 'z')"),
        ] {
            let heights = heights(&svg(&lab, query, options), &["200", "1000"]);
            assert_ne!(heights[0], heights[1], "{described} {query} {options}");
            assert_eq!(heights[0] < heights[1], grows_down, "{described} {query} {options}");
        }
        // The values grow with `z`, and so do the marks' distances from the left.
        let picture = svg(&lab, profile, "");
        let [across, down] = ["cx", "cy"].map(|name| attributes(&picture, "circle", name));
        assert_eq!((across[0] - across[2]) * (down[0] - down[2]) > 0.0, grows_down);
    }
    // A variable in pascals is no vertical coordinate.
    let picture = svg(&lab, "SELECT lat, max(v) AS v FROM 'z.nc' GROUP BY lat", "OPTIONS (y 'v')");
    assert!(heights(&picture, &["20", "12"]).is_sorted_by(|a, b| a < b));
}

#[test]
fn names_run_down_an_upright_chart_with_level_bars() {
    let rows =
        "SELECT * FROM (VALUES ('first', 1.0, 0.5), ('second', 3.0, 0.5)) m(name, value, error)";
    let lab = Lab::new();
    let picture = svg(&lab, rows, "OPTIONS (y 'name', xmin 0)");
    let [across, down] = ["cx", "cy"].map(|name| attributes(&picture, "circle", name));
    assert_eq!(heights(&picture, &["second", "first"]), down);
    assert!(down[0] > down[1] && across[0] > across[1]);
    let text = lab.run(&["-q", "-c", rows, "-c", "\\plot y=name"]).out;
    let line = text.lines().find(|line| line.starts_with(" first ┤")).expect(&text);
    assert_has(line, &["├─", "─●─", "─┤"]);
}

#[test]
fn values_of_both_signs_get_colours_that_are_white_at_zero() {
    let lab = Lab::new();
    let fills = |offset: i32, options: &str| {
        let query = format!("SELECT 0 AS y, value AS x, value - {offset}.0 AS v FROM range(4)");
        let picture = svg(&lab, &query, &format!("OPTIONS (x 'x', y 'y', value 'v'{options})"));
        let colours = picture.lines().filter(|line| line.starts_with("<rect")).map(|line| {
            let hex = &line.split("fill=\"#").nth(1).unwrap()[..6];
            [0, 2, 4].map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
        });
        // The colour bar's 100 steps come last.
        let colours = Vec::from_iter(colours);
        <[[u8; 3]; 4]>::try_from(&colours[colours.len() - 104..][..4]).unwrap()
    };
    let is_white = |colour: &[u8; 3]| colour.iter().all(|part| *part > 240);
    let [negative, zero, positive, _] = fills(1, "");
    assert!(negative[2] > negative[0] && is_white(&zero) && positive[0] > positive[2]);
    assert!(!fills(0, "").iter().chain(&fills(1, ", diverging false")).any(is_white));
    assert!(is_white(&fills(0, ", diverging true")[0]));
}

#[test]
fn series_are_set_apart_only_at_whole_numbers() {
    let lab = Lab::new();
    for (x, are_apart) in [("x", true), ("x / 10.0", false), ("to_timestamp(x)", false)] {
        let rows = format!(
            "SELECT state, {x} AS x, value, 0.1 AS error FROM (VALUES (0, 1, 1.0), (0, 3, 1.0), (1, 1, 2.0), (1, 3, 2.0)) m(state, x, value)"
        );
        let picture = svg(&lab, &rows, "");
        let bar_of = |colour: &str| {
            let bar =
                picture.lines().find(|line| line.starts_with("<polyline") && line.contains(colour));
            bar.unwrap().split("points=\"").nth(1).unwrap().split(',').next().unwrap().to_owned()
        };
        assert_eq!(bar_of("#0072B2") != bar_of("#D55E00"), are_apart, "{x}");
        let text = lab.run(&["-q", "-c", &rows, "-c", "\\plot"]).out;
        let column_of = |mark| text.lines().find_map(|line| line.chars().position(|c| c == mark));
        assert_eq!(column_of('●') != column_of('■'), are_apart, "{x}");
    }
}

#[test]
fn model_dates_lie_where_their_calendar_puts_them() {
    let lab = Lab::new();
    assert_eq!(lab.run(&["demo", "."]).status, Some(0));
    let series = "SELECT time, avg(tas) AS tas FROM 'model/tas_*.nc' WHERE date_part('month', time) <> 3 GROUP BY time";
    let picture = svg(&lab, series, "");
    assert_has(&picture, &["\n2022-01\n", "\n2022-07\n"]);
    let places = attributes(&picture, "circle", "cx");
    assert!(((places[2] - places[1]) / (places[1] - places[0]) - 2.0).abs() < 0.1, "{places:?}");

    let days = "SELECT time + INTERVAL '13 days' AS time, 1.0 AS v FROM m UNION ALL SELECT time + INTERVAL '15 days', 2.0 FROM m";
    let february =
        "SELECT DISTINCT time FROM 'model/tas_2021.nc' WHERE date_part('month', time) = 2";
    assert_has(&svg(&lab, &format!("WITH m AS ({february}) {days}"), ""), &["\n2021-02-30\n"]);
}

/// Draws a square of 20 by 20 cells that is turned by 45 degrees, in 41 by 21 characters. Its values rise to the east.
fn diamond(lab: &Lab, centre: &str, filter: &str) -> Vec<Vec<char>> {
    let cells = format!(
        "SELECT y, x, 0.97 * (x + y - 19) + 0.01 * x * y / 20 AS lat, {centre} AS lon, (x - y + 20.0) AS v FROM range(20) a(y), range(20) b(x)"
    );
    let map = format!("SELECT lat, lon, v FROM ({cells}) WHERE {filter}");
    let ran =
        lab.run(&["-q", "-c", &map, "-c", "\\plot kind=heatmap x=lon y=lat width=46 height=26"]);
    assert_eq!(ran.status, Some(0), "{}", ran.err);
    let lines = ran.out.lines().filter_map(|line| line.split_once(['┤', '│']));
    lines.map(|(_, cells)| format!("{cells:41}").chars().collect()).collect()
}

#[test]
fn a_curved_grid_is_drawn_where_its_cells_lie() {
    let lab = Lab::new();
    let east = "1.03 * (x - y) + 0.013 * x * x / 20";
    for longitude in [format!("{east} + 100"), format!("({east} + 360) % 360")] {
        let map = diamond(&lab, &longitude, "true");
        assert_eq!([map[1][2], map[19][2], map[1][38], map[19][38]], [' '; 4], "{longitude}");
        let mut middle = map[10][2..39].to_vec();
        middle.dedup();
        assert_eq!(middle, ['·', '░', '▒', '▓', '█'], "{longitude}");
    }
    assert_eq!(diamond(&lab, east, "greatest(abs(x - 10), abs(y - 10)) > 3")[10][20], ' ');

    assert_eq!(lab.run(&["demo", "run"]).status, Some(0));
    let picture = svg(&lab, "SELECT * FROM 'run/ocean.nc'", "OPTIONS (width 400, height 300)");
    assert_has(&picture, &["lon [degrees_east]", "sst [K]"]);
    assert!(heights(&picture, &["60", "20"]).is_sorted_by(|a, b| a < b));
    let twice = "COPY (SELECT lat, lon, sst + k AS v FROM 'run/ocean.nc', range(2) r(k)) TO 'p.svg' OPTIONS (x 'lon', y 'lat', value 'v')";
    assert_has(&lab.run(&["-c", twice]).err, &["several rows have different values"]);
}

#[test]
fn latex_keeps_the_formulas_of_headings_only_when_asked() {
    let lab = Lab::new();
    let copy = |heading: &str, options: &str| {
        lab.run(&["-c", &format!(r#"COPY (SELECT '$x_1$' AS "{heading}") TO 't.tex' {options}"#)])
    };
    for (options, heading) in
        [("", r"\$m\_\textbackslash{}pi\$ in \%"), ("OPTIONS (math true)", r"$m_\pi$ in \%")]
    {
        assert_eq!(copy(r"$m_\pi$ in %", options).status, Some(0));
        assert_has(&std::fs::read_to_string(lab.path("t.tex")).unwrap(), &[heading, r"\$x\_1\$"]);
    }
    copy(r"$a%b\%$", "OPTIONS (math true)");
    assert_has(&std::fs::read_to_string(lab.path("t.tex")).unwrap(), &[r"$a\%b\%$"]);
    for heading in ["cost in $", "$$m$$"] {
        assert_has(&copy(heading, "OPTIONS (math true)").err, &[heading, "begins no formula"]);
    }
}

#[test]
fn a_map_keeps_the_room_of_what_a_filter_takes_out() {
    let map = "SELECT 10 * y AS lat, 10.0 * x AS lon, 1.0 + y AS v FROM range(2) a(y), range(5) b(x) WHERE x <> 1 AND x <> 2";
    let text = Lab::new().run(&["-q", "-c", map, "-c", "\\plot"]).out;
    assert_has(&text, &["┤█████          ██████████\n"]);
}

#[test]
fn a_small_picture_has_two_ticks_on_its_colours() {
    let map = "SELECT y, x, 201.0 + 88 * x AS v FROM range(2) a(y), range(2) b(x)";
    let picture = svg(&Lab::new(), map, "OPTIONS (height 300, ymin -1, ymax 289)");
    assert_has(&picture, &["\n100\n", "\n200\n"]);
    assert_has(&svg(&Lab::new(), map, "OPTIONS (height 300)"), &["\n220\n", "\n280\n"]);
}

#[test]
fn a_mesh_in_radians_is_mapped_in_degrees() {
    let lab = Lab::new();
    let cells = "SELECT value AS cell, sin(7 * value) AS lat, 3 * cos(3 * value) AS lon, 1.0 * value AS v FROM range(200)";
    let attributes = r#"{"lat": {"units": "radian"}, "lon": {"units": "radian"}}"#;
    lab.run(&[
        "-c",
        &format!("COPY ({cells}) TO 'mesh.nc' OPTIONS (dims 'cell', attributes '{attributes}')"),
    ]);
    let picture = svg(
        &lab,
        "SELECT * FROM 'mesh.nc'",
        "OPTIONS (x 'lon', y 'lat', value 'v', width 400, height 300)",
    );
    assert_has(&picture, &["lat [degrees]", "\n40\n", "\n-40\n"]);
}
