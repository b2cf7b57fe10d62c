use proptest::prelude::*;

use super::*;
use crate::testing::{assert_refused, damage, fixture, seeded};

fn read(name: &str, bytes: &[u8]) -> Result<Document> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), bytes).unwrap();
    Document::read(&folder.path().join(name), None)
}

fn sample(name: &str) -> Vec<u8> {
    std::fs::read(fixture("documents").join(name)).unwrap()
}

#[test]
fn a_pdf_and_a_word_file_give_their_text_in_order() {
    for name in ["lease.pdf", "restricted.pdf", "lease.docx"] {
        let Document { text, name: own, .. } = read(&name.to_uppercase(), &sample(name)).unwrap();
        let places = ["The lease", "is 950 € a month", "Café Müller", "two months"]
            .map(|words| text.find(words));
        assert!(places[0].is_some() && places.is_sorted(), "{name}: {text}");
        assert_eq!(own, name.to_uppercase());
    }
}

#[test]
fn text_is_the_same_however_it_was_saved() {
    let utf16: Vec<u8> =
        "\u{feff}  é\r\ntwo\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in
        ["  é\ntwo".as_bytes(), "\u{feff}  é\r\ntwo\r\n".as_bytes(), "  é\rtwo".as_bytes(), &utf16]
    {
        assert_eq!(&*read("main.py", bytes).unwrap().text, "  é\ntwo");
    }
}

#[test]
fn a_file_without_usable_text_is_refused_with_its_cause() {
    for (name, bytes, cause) in [
        ("scan.pdf", sample("scan.pdf"), "probably a scan"),
        ("locked.pdf", sample("locked.pdf"), "locked with a password"),
        ("locked.docx", sample("locked.docx"), "locked with a password"),
        ("page.pdf", b"<html>".to_vec(), "cannot be read as a PDF"),
        ("cut.docx", sample("lease.docx")[..900].to_vec(), "cannot be read as a Word file"),
        ("latin.txt", b"caf\xe9".to_vec(), "UTF-8"),
        ("empty.txt", b" \n".to_vec(), "no text"),
        ("long.txt", vec![b'a'; PROMPT_LIMIT + 1], "limit of 4 MiB"),
    ] {
        assert_refused(read(name, &bytes), &[name, cause]);
    }
    assert_refused(Document::read(&fixture("documents/lease.pdf"), Some(10)), &["context"]);
}

/// With a page for each list of operators, which come before a second line of text.
fn pdf_of(pages: [&str; 2]) -> Vec<u8> {
    let mut objects = vec![
        "<< /Type /Catalog /Pages 2 0 R >>".to_owned(),
        "<< /Type /Pages /Kids [4 0 R 6 0 R] /Count 2 /MediaBox [0 0 600 800] >>".to_owned(),
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>".to_owned(),
    ];
    for operators in pages {
        let stream = format!("BT /F 12 Tf 50 700 Td (One) Tj 0 -20 Td {operators} (Two) Tj ET");
        let (length, contents) = (stream.len(), objects.len() + 2);
        let fonts = "/Resources << /Font << /F 3 0 R >> >>";
        objects.push(format!("<< /Type /Page /Parent 2 0 R {fonts} /Contents {contents} 0 R >>"));
        objects.push(format!("<< /Length {length} >>\nstream\n{stream}\nendstream"));
    }
    let (mut file, mut table) = ("%PDF-1.4\n".to_owned(), "0000000000 65535 f \n".to_owned());
    for (index, object) in objects.iter().enumerate() {
        table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{} 0 obj\n{object}\nendobj\n", index + 1);
    }
    let trailer = format!("trailer\n<< /Size 8 /Root 1 0 R >>\nstartxref\n{}\n%%EOF", file.len());
    format!("{file}xref\n0 8\n{table}{trailer}").into_bytes()
}

#[test]
fn a_pdf_with_text_far_outside_a_page_is_refused() {
    assert_eq!(read("a.pdf", &pdf_of(["", ""])).unwrap().text.matches("Two").count(), 2);
    for wild in ["/F 99999999999 Tf", "99999999999 Tz", "99999999999 0 0 99999999999 50 50 Tm"] {
        assert_refused(read("a.pdf", &pdf_of([wild, ""])), &["page 1 is damaged"]);
        assert_refused(read("a.pdf", &pdf_of(["", wild])), &["page 2 is damaged"]);
    }
}

#[test]
fn documents_come_before_the_question() {
    let documents = [read("a.txt", b"One").unwrap()];
    assert_eq!(
        message_with(&documents, "Why?"),
        "<document name=\"a.txt\">\nOne\n</document>\n\nWhy?"
    );
    assert_eq!(message_with(&[], "Why?"), "Why?");
}

proptest! {
    #![proptest_config(seeded(100))]
    #[test]
    fn a_damaged_file_gives_text_or_a_message_with_its_name(edits in prop::collection::vec(any::<(usize, u8)>(), 1..4)) {
        for name in ["lease.pdf", "lease.docx"] {
            match read(name, &damage(&sample(name), &edits)) {
                Ok(document) => prop_assert!(!document.text.is_empty()),
                Err(error) => prop_assert!(error.to_string().contains(name)),
            }
        }
    }
}
