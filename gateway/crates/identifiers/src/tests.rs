use std::sync::Arc;

use super::*;

fn scrubber(kinds: &[&str]) -> Scrubber {
    let mut finder = Finder::default();
    finder.add("staff", r"\bE-[0-9]{6}\b").unwrap();
    let kinds = kinds.iter().map(|name| finder.kind(name).unwrap()).collect();
    Scrubber::new(Arc::new(finder), kinds)
}

fn all() -> Scrubber {
    scrubber(&["email", "phone", "card", "iban", "secret", "staff"])
}

/// Each line is a text in which `«…»` marks what must be masked as `kind`. All else must be kept.
#[track_caller]
pub(crate) fn check(kind: &str, lines: &[&str]) {
    let scrubber = all();
    let wrong = lines.iter().filter_map(|line| {
        let mask = format!("[{kind}]");
        let parts = line.split(['«', '»']).enumerate();
        let expected: String = parts.map(|(n, it)| if n % 2 == 1 { &mask } else { it }).collect();
        let text = line.replace(['«', '»'], "");
        let got = scrubber.prose(&text, &mut Counts::default()).unwrap_or(text);
        (got != expected).then(|| format!("{line}  ->  {got}"))
    });
    let wrong: Vec<_> = wrong.collect();
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}

#[test]
fn addresses_are_found_as_people_write_them() {
    check(
        "email",
        &[
            "Write to «ana@example.com».",
            "<«o'neil+tag@mail.example.co.uk»>, '«a.b@example.org»'",
            "mailto:«ana@example.com»?subject=x",
            "«jürgen@müller.example»",
            "«иван@пример.рф»",
            "«राम.शर्मा@example.in», «ნინო.ბერიძე@example.ge», «አበበ.በቀለ@example.et»",
            "メールは«taro@example.jp»です",
            "«ana [at] example [dot] com»",
            "«ana(at)example.com»",
            "?to=«ana%40example.com»&x=1",
            r"Hello\n«ana\u0040example.com»\nBye",
            r"x\\n«ana@example.com»",
            "«ana&#64;example.com»",
            "«ana＠example.com»",
            r"«ana\_b@example.com»",
            "so...«ana@example.com»",
            "«ana@example.com»/«bo@example.org»",
            "«\"ana b\"@example.com»",
            "«12345@163.com»",
            "«ana@example.com».json, logo@2x.min.png, getty@tty1.service",
            "react@18.2.0, pkg@1.0.0-beta.rc, logo@2x.png, git@github.com:a/b.git, @ana.b, a@b",
        ],
    );
}

#[test]
fn phone_numbers_are_found_in_national_and_international_forms() {
    check(
        "phone",
        &[
            "«+49 30 1234567», «+44 (0)20 7946 0958» and «+14155552671».",
            "«(+34) 612 34 56 78»",
            "(«+33 1 23 45 67 89») «0033 6 12 34 56 78»",
            "«(415) 555-2671», «415.555.2671 x12», «1-800-555-0199»",
            "«030/1234567», «(030) 123 45 67», «0171 / 234 56 78»",
            "«01.23.45.67.89» «06-12345678»",
            "«07911123456»",
            "«(11) 91234-5678»",
            "«8 (495) 123-45-67»",
            "«98765 43210»",
            "«32 12 34 56», «406 12 345», «08-12 34 56»",
            "21 22 23 24 25 26, 12 13 14 15",
            "«138 0013 8000»",
            "電話«０９０－１２３４－５６７８»です",
            "«06\u{a0}12\u{a0}34\u{a0}56\u{a0}78»",
            "«415\u{2011}555\u{2011}2671»",
            "\u{202a}«+1 415 555 2671\u{202c}»",
            r"«\u002B49\u00a030\u00a01234567»",
            "«+44&nbsp;20&nbsp;7946&nbsp;0958»",
            "Tel.«0171-2345678»",
            "Tlf: «20 12 34 56»",
            "Call me at «555-2671» or «555-2672».",
            "homePhone=«4155552671»",
            "«+49 30\n1234567»",
            "«0171 2345678»\n«0172 3456789»",
            "«0171 2345678»/«0172 3456789»",
            "2024-03-05 «030 1234567» 14:30",
            "«+49 30 123456» 12.03.2024",
            "«030 1234567» 12,50 €",
            "IL 62704 «217-555-0123»",
            "7,«0612345678»,42",
            "«٠٥٠١٢٣٤٥٦٧»",
            "12 € «0171 2345678»",
        ],
    );
}

#[test]
fn cards_and_ibans_are_found_in_any_grouping() {
    check(
        "card",
        &[
            "«4111111111111111», «4111 1111 1111 1111» 12/27",
            "«5555-5555-5555-4444» 123",
            "«3782 822463 10005»",
            "«4111 1111 1111 1111» USD 49.90, «3782 822463 10005» EUR",
            "in USD «4111 1111 1111 1111»",
            "q=pay+«4111111111111111»",
            "«501818922616», «213101144240644», order 501818922616",
            "«4111 1111\n1111 1111»",
            "/cards/«4111111111111111»/x",
            "card «4111 1111 1111 1112»",
            "7,«4111111111111111»,12",
            "account «4111111111111111»",
            "«4111\u{202f}1111\u{202f}1111\u{202f}1111»",
            "4111111111111112, order 4111111111111111, 9400 4111 1111 1111 1111 00, 0.4111111111111111",
        ],
    );
    let masked = all().prose("+49 30 123456 4111 1111 1111 1111", &mut Counts::default());
    assert_eq!(masked.unwrap(), "[phone] [card]");
    check(
        "iban",
        &[
            "«DE89 3704 0044 0532 0130 00» EUR",
            "«GB82WEST12345698765432».",
            "«UA02962309RVPZYTCRRVXEQCKGRWF»",
            "«fr14 2004 1010 0505 0001 3m02 606»",
            "«NL91-ABNA-0417-1643-00»",
            "IBAN«DE89370400440532013000»",
            "«DE89 3704 0044\n0532 0130 00»",
            "«DE89 3704 0044 0532 0130 01»",
            "«BE68 5390 0754 7034» 2024",
            "DE89370400440532013001, DE123456789",
        ],
    );
}

#[test]
fn secrets_need_a_prefix_or_a_name() {
    let key = |kind| {
        format!(
            "«-----BEGIN {kind} KEY-----\n{0}\n{0}\nab==\n-----END {kind} KEY-----» ok",
            "Ab1/".repeat(16)
        )
    };
    let token = |prefix| format!("use «{prefix}{}».", "a1B2".repeat(9));
    check(
        "secret",
        &[
            &key("RSA PRIVATE"),
            &key("PRIVATE").replace('\n', r"\n"),
            &key("PUBLIC").replace(['«', '»'], ""),
            &key("RSA PRIVATE").replacen(
                '\n',
                "\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,0A\n\n",
                1,
            ),
            &format!("«-----BEGIN PRIVATE KEY-----\n{}» and so on", "Ab1/".repeat(16)),
            &key("EC PRIVATE").replace('\n', "\n  12\t"),
            &token("ghp_"),
            &token("sk-proj-"),
            &token("xoxb-"),
            &token("exeat_"),
            &token("eyJhbGciOiJ9.eyJzdWIi."),
            "postgres://app:«p@ssw0rd»@db.example.com/x",
            "Authorization: Bearer «a1b2c3d4e5f6»",
            "DB_PASSWORD=«swordfish»",
            r#"{"api_key": "«0123456789abcdef»", "x": 1}"#,
            r#"{\"password\":\"«correct horse»\"}"#,
            "?access_token=«a1b2c3d4e5»&page=2",
            "The password is «hunter2!x».",
            "Passwort: «Geheimnis»",
            "password: required; Password: must be long; token: ${TOKEN}; password = request.password",
            r#"print("Password: ", name); token: Token::EndOfFile; token: HeaderMap"#,
            "next_page_token=a1b2c3d4e5f6, max_tokens: 10000000, task-runner-2024-abcdefghijkl, PWD=/home/ana",
        ],
    );
}

#[test]
fn a_word_keeps_a_number_only_in_its_own_sentence() {
    check(
        "phone",
        &[
            "Thanks for the order. «415-555-0132» is my cell.",
            "I lost my account number. «415-555-0132» is my cell.",
            "(See the invoice.) «415-555-0132», or the ticket... «415-555-0133»",
            "Thanks for the order\n«415-555-0132»\nAbout the ticket… «415-555-0133»",
            "Here is my phone. «5550132»",
            "order no. 415-555-0132, Ref. 415-555-0132, Kundennr. 0171 2345678",
            "Bestell.-Nr. 0171 2345678, order.id=415-555-0132",
            "Order:\n415-555-0132\nInvoice number\r\n415-555-0132\nOrder no.\n415-555-0132",
        ],
    );
    check("card", &["Thanks for the order. «4111111111111111» is what I paid with."]);
}

#[test]
fn a_password_in_a_url_may_hold_its_signs() {
    check(
        "secret",
        &[
            "postgres://bob:«pass/w0rd»@localhost/x",
            "postgres://bob:«p@ss/w0rd»@db.example.com/x",
            "mysql://bob:«12/a#b?c»@db.example.com, redis://:«/Ab+cdef==»@cache:6379",
            "https://bob:«pa#ss?w/rd»@localhost/@name",
            "postgres://bob:«open%20sesame%22now»@db/x https://bo%20b:«one%20two3»@localhost/a%20b",
            "postgres://bob@srv:«s3cret99»@db/x?user=bob@srv",
            "git+https://bob:«s3cret99»@example.com/a/b.git@main",
            "redis://:«one/1111»@a/0,redis://:«two/2222»@b/0",
            "https://host:8080/@name http://host:80/a/react@18 http://host:${PORT}/@vite/client",
            "file://C:/a@b oci://host:5000/app@sha256:ab mongodb://a:1,b:2/x?user=bob@srv",
        ],
    );
    check(
        "email",
        &["https://host:8080/u/«ana@example.com»", "postgres://db:5432/x,«ana@example.com»"],
    );
}

#[test]
fn a_password_may_be_several_words() {
    check(
        "secret",
        &[
            "password: «correct horse battery staple»",
            "Passphrase: «My dog and the 2 cats». Log in soon.",
            "password = «correct horse»\nuser = ann",
            "password: «sunshine» user: ann",
            "<password>«correct horse»</password>",
            "password: «correct horse battery staple» please keep it safe",
            "password: «c0rrect horse battery», password: «hunter22» for the staging box",
            "PGPASSWORD=«swordfish» psql shop",
            "Password: at least eight characters. Forgot password: click the link below.",
            "Reset password: users can't log in. password: the database user's password",
            "The password is case sensitive. Enter password: Access denied",
        ],
    );
}

#[test]
fn long_runs_of_urls_and_phrases_are_read_once() {
    let texts = ["redis://a:1/", "password: it ", "order. "].map(|it| it.repeat(20_000));
    check("", &texts.each_ref().map(String::as_str));
    check("secret", &[&format!("redis://a:«{}»@b", "c/@".repeat(100_000))]);
}

#[test]
fn a_heading_says_what_the_cells_under_it_are() {
    check(
        "phone",
        &[
            "name,phone\nAnn,«4155552671»",
            r"name,phone\nAnn,«4155552671»\nBo,«4155552672»",
            "Hi, see below\nname,phone\nAnn,«4155552671»\n\nBo,4155552672",
            "name;Phone 2;id\r\n\"Lee; Ann\";\"«4155552671»\";8837261540\r\nBo;;8837261541",
            "name\tmobile\tsince\nAnn\t«4155552671»\t2024-03-05\nBo\t«4155552672»",
            "| Name | **Phone** | Order |\n|---|:-:|---|\n| Ann | «4155552671» | 8837261540 |",
            " name | tel\n------+-----\n Ann  | «4155552671», «4155552672»",
            "name,phone_id,total\nAnn,4155552671,12345678",
        ],
    );
    check(
        "secret",
        &[
            "| password | «Tr0ub4dor3» |",
            "| Key | Value |\n|---|---|\n| password | «swordfish» |\n| host | example |",
            "| API key | `«a1b2c3d4e5f6»` | staging |",
            "user,password,role\nann,«swordfish»,admin\nbo,«Tr0ub4dor3»,staff",
            "| Password | Notes |\n|---|---|\n| «swordfish» | none yet |",
            "| password | The password to use |\n| password | string |",
            "[\n\"password\",\n\"email\",\n]",
            "Give your name, password\nand then, press the button",
        ],
    );
}

#[test]
fn identifiers_are_found_in_lists_commands_and_text_without_spaces() {
    check(
        "phone",
        &[
            "phones: «4155552671», «4155552672», and «4155552673»; 20240305",
            "phones: [\"«4155552671»\", \"«4155552672»\"]",
            "Phones:\n- «4155552671»\n- «4155552672»",
            "Ann,«415-555-2671»,8837261540",
            "Tel:«4155552671»Fax:«4155552672»",
        ],
    );
    check("card", &["Card:«4111111111111111»Exp:12/27"]);
    check(
        "iban",
        &["IBAN:«DE89370400440532013000»BIC:COBADEFF", "IBAN «DE89370400440532013000»BIC"],
    );
    check(
        "email",
        &[
            "«ann @ example.com», «bo@ example.de» and «cy @example.org»",
            "5 @ 3.50, 12 @ example.com, ask @ana.li, x @ self.weight, a @ np.ix(3)",
        ],
    );
    check(
        "secret",
        &[
            "DB_PASS=«s3cr3tvalue» REDIS_PW=«swordfish» PGPASS=«swordfish» smtpPass: «s3cr3t99»",
            "user=ann&pass=«s3cr3t99»&x=1",
            "--- PASS: TestLogin2, tests_pass=1200, bypass=a1b2c3, boarding_pass: AB1234",
            "mysql -u root -p«S3cret99» shop",
            "/usr/bin/mysqldump -p'«two words»' shop",
            "sshpass -p «S3cret99» ssh -p 2222 host",
            "curl -s -u ann:«S3cret99» https://example.com",
            "redis-cli -p 6379 -a «S3cret99»",
            "tool --password «S3cret99» or the --password option",
            "mysql -u root -p shop\nmysql -p$PASS\nfind /var/lib/mysql -print",
            "docker run --name mongo -p 27017:27017",
        ],
    );
}

#[test]
fn wide_tables_and_long_commands_are_read_once() {
    let table = format!("{}phone\n{}", "phone,".repeat(20_000), "1,2\n".repeat(100_000));
    check("", &[&table, &"curl ".repeat(20_000)]);
}

#[test]
fn a_long_line_of_names_is_read_once() {
    // To read the rest of the line for each name would take minutes.
    check("secret", &[&format!("{}token:«a1b2c3d4e5»", "token:)]".repeat(100_000))]);
}

#[test]
fn dates_amounts_hashes_and_ids_are_kept() {
    check(
        "",
        &[
            "2024-03-05T10:00:00+0100, 05.03.2024 14:30, 03/05/2024 1030, 05 03 2024, 20240305, 2019-2024",
            "1 023 456 789, 612 345 678 €, $4155552671, 1.234.567,89, +12345678.90, 0.123456789, +48.858844",
            "+1 234 567,89 €, 12,34,567.00, CHF 1'234'567.50, +1.234.567, 1709632800, 1709632800123",
            "550e8400-e29b-41d4-a716-446655440000 01234567-1234-1234-1234-123456789012 da39a3ee5e6b4b0d3255bf",
            "INV-2024-0012345, order 0123456789, #0123456789, 0000012345, ISBN 0-306-40615-2, 02134-1234",
            "called_at: 1709632800, calls: 12345678, text: 12345678, below 12345678",
            "192.168.100.200, 10.0.19045.3803, call took 12345678 ms, (2019) 123-1456, 01\n02\n03\n04\n05",
        ],
    );
}

#[test]
fn only_the_chosen_kinds_are_masked_and_all_are_counted() {
    let mut counts = Counts::default();
    let text = "password=ana@example.com, E\u{2011}123456, +14155552671, bo@example.org";
    let masked = scrubber(&["email", "staff"]).prose(text, &mut counts).unwrap();
    assert_eq!(masked, "password=[email], [staff], +14155552671, [email]");
    assert_eq!(counts.masked, [("email".into(), 2), ("staff".into(), 1)].into());
    assert_eq!(counts.left["phone"], 1);
    assert_eq!(all().prose("a@b.co", &mut counts).unwrap(), "******");
}

#[test]
fn json_stays_json_and_its_keys_say_what_a_value_is() {
    for (json, expected) in [
        (r#"{"phone": 4155552671, "id": 4155552671}"#, r#"{"phone": "[phone]", "id": 4155552671}"#),
        (
            r#"{"phones":[{"number":"5552671"}],"n":"5552671"}"#,
            r#"{"phones":[{"number":"[phone]"}],"n":"5552671"}"#,
        ),
        (r#"{"password":"a \"b\" c d"}"#, r#"{"password":"[secret]"}"#),
        (r#"{"a@example.com":1,"b@example.com":2}"#, r#"{"[email]":1,"[email] 2":2}"#),
        (r#"["{\"to\":\"x\\nana\\u0040example.com\"}"]"#, r#"["{\"to\":\"x\\n[email]\"}"]"#),
        (
            r#"{"columns":["id","tel"],"rows":[[5552671,5552671]]}"#,
            r#"{"columns":["id","tel"],"rows":[[5552671,"[phone]"]]}"#,
        ),
    ] {
        assert_eq!(all().json(json, &mut Counts::default()).unwrap(), expected);
    }
}

#[test]
fn no_cut_leaves_a_part_of_an_identifier() {
    let text = "é ana@example.com, 4111 1111 1111 1111, +49 30 1234567, DE89 3704 0044 0532 0130 00, E-123456.";
    let scrubber = all();
    for (end, _) in text.char_indices() {
        let shown = scrubber.cut_cleanly(text, before(text, end));
        let masked = scrubber.prose(shown, &mut Counts::default()).unwrap_or(shown.into());
        assert!("é [email], [card], [phone], [iban], [staff].".starts_with(&masked), "{masked}");
    }
}

#[test]
fn a_pattern_that_cannot_work_is_refused() {
    let error = |name, pattern| Finder::default().add(name, pattern).unwrap_err().to_string();
    assert_eq!(error("email", "a"), "there is a kind of this name already");
    assert_eq!(error("x", "(a"), "this is not a regular expression: unclosed group");
    assert_eq!(error("x", "a*"), "this pattern matches an empty text");
    assert!(error("x", "E–1").starts_with("`–` never matches"));
}

#[test]
fn any_json_string_stays_one_and_never_grows() {
    let pieces = [
        "\\",
        "\"",
        "\n",
        "\u{8}",
        "n",
        "u0040",
        "@",
        "ana",
        ".com",
        "+49",
        " ",
        "030",
        "1234567",
        "(",
        ")",
        "-",
        "password=",
        "name,password\n",
        ",",
        "|",
        "mysql -p",
        "password: ",
        "é",
        "\u{a0}",
        "\u{200b}",
        "１",
        "%40",
        "&#64;",
        "[at]",
        "DE89",
        "E-123456",
        "😀",
        "\u{1}",
    ];
    let (scrubber, mut random, mut changed) = (all(), fastrand::Rng::with_seed(1), 0);
    for _ in 0..20_000 {
        let text: String = (0..random.usize(1..16)).filter_map(|_| random.choice(pieces)).collect();
        let json = serde_json::json!({ "a": [text], "password": text }).to_string();
        if let Some(masked) = scrubber.json(&json, &mut Counts::default()) {
            let is_json = serde_json::from_str::<serde_json::Value>(&masked).is_ok();
            assert!(is_json && masked.len() <= json.len(), "{json} -> {masked}");
            changed += 1;
        }
        let masked = scrubber.prose(&text, &mut Counts::default()).unwrap_or_default();
        assert!(masked.len() <= text.len(), "{text:?} -> {masked:?}");
    }
    assert!(changed > 10_000, "{changed}");
}
