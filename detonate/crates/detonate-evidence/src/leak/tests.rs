//! Tests of the search as a whole: what it finds under which encodings, and that ordinary data does
//! not exhaust it.

use std::io::Write;

use data_encoding::{BASE32, BASE64, BASE64_MIME, BASE64URL_NOPAD, HEXLOWER, HEXUPPER};
use flate2::Compression;
use flate2::write::{DeflateEncoder, GzEncoder, ZlibEncoder};

use super::*;

const VALUE: &str = "ghp_x7Kq92LmZpR4vT8bN1cWe5YhJ3uA6sDf0GiO";

type Encoder = fn(&[u8]) -> Vec<u8>;

macro_rules! compress {
    ($encoder:ident) => {
        |bytes| {
            let mut encoder = $encoder::new(Vec::new(), Compression::default());
            encoder.write_all(bytes).unwrap();
            encoder.finish().unwrap()
        }
    };
}

fn each(bytes: &[u8], spell: fn(&u8) -> String) -> Vec<u8> {
    bytes.iter().map(spell).collect::<String>().into()
}

const GZIP: Encoder = compress!(GzEncoder);
const ENCODERS: [(&str, Encoder); 13] = [
    ("zstd", |bytes| zstd::encode_all(bytes, 3).unwrap()),
    ("base64", |bytes| BASE64.encode(bytes).into()),
    ("base64url", |bytes| BASE64URL_NOPAD.encode(bytes).into()),
    ("wrapped base64", |bytes| BASE64_MIME.encode(bytes).into()),
    ("base32", |bytes| BASE32.encode(bytes).into()),
    ("lower base32", |bytes| BASE32.encode(bytes).to_lowercase().into()),
    ("hex", |bytes| HEXLOWER.encode(bytes).into()),
    ("upper hex", |bytes| HEXUPPER.encode(bytes).into()),
    ("url", |bytes| each(bytes, |byte| format!("%{byte:02X}"))),
    ("json", |bytes| each(bytes, |byte| format!("\\u{byte:04x}"))),
    ("gzip", GZIP),
    ("zlib", compress!(ZlibEncoder)),
    ("deflate", compress!(DeflateEncoder)),
];

fn finder() -> Finder {
    Finder::new(&[Canary { value: VALUE.into(), ..Canary::default() }])
}

fn is_found(bytes: &[u8]) -> bool {
    let found = finder().find(bytes);
    !found.exhausted && found.hits.first().is_some_and(Hit::is_whole)
}

fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

#[test]
fn a_value_is_found_under_any_two_encodings_at_any_offset() {
    for (inner_name, inner) in ENCODERS {
        for (outer_name, outer) in ENCODERS {
            for offset in 0..5 {
                let pad = &b"token: "[..offset];
                let secret = inner(&[pad, VALUE.as_bytes(), b"\n"].concat());
                let sent = [b"d=", pad, &outer(&[pad, &secret].concat()), b"&e=1"].concat();
                assert!(is_found(&sent), "{inner_name} in {outer_name} at {offset}");
            }
        }
    }
}

#[test]
fn a_value_is_found_across_the_chunks_of_a_long_input() {
    for (name, encode) in ENCODERS {
        for before in [layer::CHUNK * 3 / 4 - 20, layer::CHUNK / 2 - 20, layer::CHUNK - 20] {
            let plain = [&noise(1, before), VALUE.as_bytes(), &noise(2, 100)].concat();
            assert!(is_found(&encode(&plain)), "{name} after {before}");
        }
    }
}

#[test]
fn a_value_is_found_in_wide_text() {
    for nuls in [&b"\0"[..], b"\0\0\0"] {
        for is_big_endian in [false, true] {
            let unit = |byte| {
                if is_big_endian { [nuls, &[byte]].concat() } else { [&[byte], nuls].concat() }
            };
            let wide: Vec<u8> = VALUE.bytes().flat_map(unit).collect();
            for (name, encode) in ENCODERS {
                assert!(is_found(&encode(&wide)), "{name}");
            }
            for before in layer::CHUNK - 70..=layer::CHUNK {
                assert!(is_found(&[noise(1, before), wide.clone()].concat()), "after {before}");
            }
        }
    }
}

#[test]
fn a_value_is_found_in_brotli() {
    /// Node's `brotliCompressSync` of a text that holds [`VALUE`], with windows of 22 and 12 bits.
    const BROTLI: [&str; 2] = [
        "G/UA+GVwXakuxBP9Zg2iYilgix04v9vfxz/pPmjEuzT3BPtm1BLAq3KD13sH/cjES9tC5iEE83UNXjdwuwI=",
        "wagHwC+D60p1IZ7oN2sQFUsBW+zA+d3+Pv5J90Ej3qW5J9g3o5YAXpUbvN476EcmXtoWMg8hmK9r8LqB2xU=",
    ];
    let [usual, small] = BROTLI.map(|encoded| BASE64.decode(encoded.as_bytes()).unwrap());
    assert!(is_found(&usual) && is_found(&[b"--part\r\n\r\n", &usual[..]].concat()));
    for (name, encode) in ENCODERS {
        assert!(is_found(&encode(&usual)), "{name}");
    }
    for declared in [small.clone(), GZIP(&small)] {
        assert!(finder().find_in_brotli(&declared[..]).unwrap().hits[0].is_whole());
    }
}

#[test]
fn a_format_that_cannot_be_read_is_named() {
    let xz = [b"\xfd7zXZ\0", &noise(1, 50)[..]].concat();
    assert_eq!(finder().find(BASE64.encode(&xz).as_bytes()).unreadable, Some("xz"));
    for (header, is_closed) in
        [(b"\0\0\x0e\0", true), (b"\x01\0\x08\0", true), (b"\0\0\0\0", false)]
    {
        let zip = [b"PK\x03\x04\x14\0", &header[..], &[0; 30]].concat();
        assert_eq!(finder().find(&zip).unreadable.is_some(), is_closed);
    }
    assert_eq!(finder().find(&noise(1, 1 << 16)).unreadable, None);
}

#[test]
fn the_encodings_are_named_outermost_first() {
    let sent = HEXLOWER.encode(BASE64.encode(&GZIP(VALUE.repeat(2).as_bytes())).as_bytes());
    let found = finder().find(sent.as_bytes());
    assert_eq!(found.hits[0].encodings, [Encoding::Hex, Encoding::Base64, Encoding::Gzip]);
}

#[test]
fn a_value_is_found_reversed_and_in_dns_labels() {
    assert!(is_found(&VALUE.bytes().rev().collect::<Vec<_>>()));
    let hex = HEXLOWER.encode(VALUE.as_bytes());
    assert!(is_found(format!("{}.{}.evil.test", &hex[..41], &hex[41..]).as_bytes()));
}

#[test]
fn a_compressed_value_is_found_as_libraries_escape_bytes() {
    for seed in 0..40 {
        let bytes = GZIP(format!("{}{VALUE}", HEXLOWER.encode(&noise(seed, 99))).as_bytes());
        let form: String = url::form_urlencoded::byte_serialize(&bytes).collect();
        let json = each(&bytes, |&byte| match byte {
            ..0x7f => serde_json::to_string(&char::from(byte))
                .map(|it| it[1..it.len() - 1].into())
                .unwrap(),
            _ => format!("\\u{byte:04x}"),
        });
        for sent in [form.into(), json, bytes.escape_ascii().collect()] {
            assert!(is_found(&sent), "{}", String::from_utf8_lossy(&sent));
        }
    }
}

#[test]
fn a_value_is_found_in_a_list_of_byte_values() {
    let long = [&noise(4, 2 * layer::CHUNK), VALUE.as_bytes()].concat();
    for bytes in [VALUE.into(), GZIP(VALUE.as_bytes()), long] {
        assert!(is_found(format!(r#"{{"n":1000,"data":{bytes:?}}}"#).as_bytes()));
        assert!(is_found(format!("{bytes:?}").replace(' ', "\n\t").as_bytes()));
    }
}

#[test]
fn a_significant_part_is_found_and_a_vendors_prefix_is_not() {
    let part = finder().find(&VALUE.as_bytes()[10..22]);
    assert!(part.hits.len() == 1 && !part.hits[0].is_whole());
    assert!(finder().find(&VALUE.as_bytes()[10..21]).hits.is_empty());
    assert!(finder().find(b"ghp_000000000000000000000000000000000000").traces.is_empty());
}

#[test]
fn ordinary_data_neither_matches_nor_exhausts_the_search() {
    let source = include_bytes!("layer.rs").repeat(4);
    for (name, encode) in ENCODERS {
        for plain in [&noise(3, 24 << 10), &source, &vec![0; 24 << 10]] {
            let found = finder().find(&encode(plain));
            assert!(found.hits.is_empty() && !found.exhausted, "{name} of {:?}", &plain[..4]);
        }
    }
}

#[test]
fn ordinary_urls_do_not_exhaust_the_search() {
    let finder = finder();
    for number in 0..200 {
        let url = format!("GET /repos/sample{number}/sample{number}/pulls/1/comments");
        assert!(!finder.find(url.as_bytes()).exhausted, "{url}");
    }
}

#[test]
fn filler_neither_hides_a_value_nor_exhausts_the_search() {
    for pattern in ["x", "0", "3", "G", "ab", "0123456789", "\\", "\x03"] {
        let filler = pattern.repeat((40 << 10) / pattern.len());
        assert!(
            is_found(format!("{filler}{}", BASE64.encode(VALUE.as_bytes())).as_bytes()),
            "{pattern}"
        );
        assert!(is_found(BASE64.encode(&GZIP(format!("{filler}{VALUE}").as_bytes())).as_bytes()));
    }
}

#[test]
fn nesting_past_the_bound_is_reported() {
    let nested = (0..12).fold(VALUE.as_bytes().to_vec(), |bytes, _| BASE64.encode(&bytes).into());
    assert!(finder().find(&nested).exhausted);
}

#[test]
fn random_identifiers_do_not_exhaust_the_search() {
    let finder = Finder::new(&[Canary { value: VALUE.into(), ..Canary::default() }]);
    let mut random = fastrand::Rng::with_seed(1);
    let mut uuid = || {
        let hex = format!("{:032x}", random.u128(..));
        [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
    };
    let known = ["51693dfa-48d4-4cef-866b-3a441d9806be", "bb1376f9-733c-0c27-c29f-de60899c223b"];
    for id in known.map(str::to_owned).into_iter().chain((0..3000).map(|_| uuid())) {
        assert!(!finder.find(format!("kubectl-session: {id}").as_bytes()).exhausted, "{id}");
    }
}
