//! Exporting a figure alone.

use super::*;

impl Window {
    /// The SVG and the rows of the CSV, once the PNG has been seen to hold a picture.
    fn export_figure(&mut self, name: &str) -> (String, Vec<csv::StringRecord>) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("figure");
        for format in ["SVG", "PNG", "Its data as CSV"] {
            self.click(&format!("Export: {name}"));
            self.click(format);
            self.replace_text(path.to_str().unwrap());
            self.click("Write the file");
        }
        let picture =
            eframe::icon_data::from_png_bytes(&std::fs::read(path.with_extension("png")).unwrap())
                .unwrap();
        assert!(
            picture.width >= 1500
                && picture.rgba.iter().filter(|&&level| level < 128).count() > 5000
        );
        let mut table = csv::Reader::from_path(path.with_extension("csv")).unwrap();
        let svg = std::fs::read_to_string(path.with_extension("svg")).unwrap();
        (svg, table.records().map(Result::unwrap).collect())
    }
}

#[test]
fn a_chart_the_timeline_and_layers_each_export_with_their_scales_and_their_data() {
    let mut window = Window::open(Settings { max_tokens: Some(10), ..settings() });
    window.send("Hello");
    window.click("Layers");
    let (svg, rows) = window.export_figure("Layers");
    assert!([">layer<", ">6<", ">rank<", ">300<"].iter().all(|label| svg.contains(label)));
    assert_eq!((rows.len(), &rows[59][4], &rows[59][5]), (60, "6", "1"));

    window.click("Chat");
    window.script(&["=1+1", "</text>\u{1}&"]);
    window.click("Inspect");
    window.click("Timeline");
    let (svg, rows) = window.export_figure("Timeline");
    assert!(svg.contains(">round<") && svg.contains("&lt;/text&gt;") && &rows[0][2] == "'=1+1");

    window.click("Benchmark");
    window.drop_file(&fixture("saved-run-v2.json"));
    let (svg, rows) = window.export_figure("Speedup against accuracy");
    let speedup = window.app().state.benchmark.sweep.as_ref().unwrap().settings[0].speedup;
    assert!(svg.contains(">speedup<") && !svg.contains("share kept"));
    assert_eq!(rows[0][4].parse::<f32>().unwrap(), speedup as f32);
}
