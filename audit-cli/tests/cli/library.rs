//! Asks the library itself, as another program than ours would.

use std::sync::Arc;

use exeat_audit::{Filter, Inputs, Members, Meter, Observer, Scope, Topic, questions::*};
use serde_json::{Map, Value, json};

use crate::book::standard;

struct Silent;

impl Observer for Silent {
    fn meter(&self, _: &str) -> Box<dyn Meter> {
        Box::new(Self)
    }

    fn notice(&self, _: Topic, text: &str) {
        panic!("{text}");
    }
}

impl Meter for Silent {
    fn show(&mut self, _: (u64, u64)) {}
}

#[test]
fn a_question_returns_its_figures_and_its_sentences() {
    let (world, ..) = standard();
    let (ledger, key) = (vec![world.path("ledger")], vec![world.path("ledger.pub")]);
    let inputs = Inputs { ledger, key, no_index: true, ..Inputs::default() };
    let scope = Scope::open(inputs, Arc::new(Silent)).unwrap();

    let Answer { found, sentences } = stats::ask(&scope, &Filter::default(), &[]).unwrap();
    assert_eq!((found.total.released, found.total.refused, found.total.failed), (2, 1, 1));
    assert_eq!(sentences[0], (Topic::Answer, "4 calls: 2 released, 1 refused, 1 failed".into()));
}

#[test]
fn a_rows_keys_read_as_a_whole_parse_reads_them() {
    #[rustfmt::skip]
    let values = [
        r#""""#, r#""é, \"b\"\u0041""#, r#""plain""#, "[]", "[ ]", r#"[""]"#, r#"["a","b[],c"]"#,
        r#"["a", "b"]"#, r#"["a",1,"b"]"#, r#"["a",1]"#, r#"[1,"a"]"#, r#"["a\"","b"]"#, r#"[["a"]]"#,
        r#"[{"a":"b"}]"#, "0", "18446744073709551615", "18446744073709551616", "-1", "1.0", "1e2",
        "null", "true", r#"{ "a" : ["b"] }"#,
    ];
    for value in values {
        let json = format!(r#"{{"kind":"x", "k\u0065y" : {value} ,"kly":{value}}}"#);
        let whole: Map<String, Value> = serde_json::from_str(&json).unwrap();
        let keys = Members::parse(&[json.as_bytes(), br#"{"kly":"later"}"#]).unwrap();
        assert_eq!(serde_json::to_string(&keys).unwrap(), json!(whole).to_string());
        for key in ["key", "kly", "kzy"] {
            let value = whole.get(key);
            let list = value.and_then(Value::as_array).into_iter().flatten();
            assert!(keys.list(key).eq(list.filter_map(Value::as_str)), "{json}");
            assert_eq!(keys.number(key), value.and_then(Value::as_u64), "{json}");
            assert_eq!((keys.text(key), keys.get(key)), (value.and_then(Value::as_str), value));
        }
    }
    let too_many =
        json!(Map::from_iter((0..300).map(|it| (it.to_string(), json!(it))))).to_string();
    for bad in ["[]", "{} {}", r#"{"subjects":["a:1","\ud800"]}"#, &too_many] {
        assert!(Members::parse(&[bad.as_bytes()]).is_err(), "{bad}");
    }
}
