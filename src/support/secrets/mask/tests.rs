//! What is hidden, and what is not.

use super::*;
use crate::support::secrets::spellings::spellings;

#[test]
fn a_value_is_hidden_however_it_is_quoted() {
    let value = "it's \"<q7>\" \\ é/1";
    learn(value, Origin::Variable);
    let once = json!(value).to_string();
    assert_eq!(hide(&format!("a {value} b")), "a (hidden) b");
    assert_eq!(hide(&once), r#""(hidden)""#);
    assert_eq!(hide(&json!(once).to_string()), r#""\"(hidden)\"""#);
    assert_eq!(hide(r#"it's \"\u003cq7\u003e\" \\ é/1"#), HIDDEN);
    assert_eq!(hide(&crate::support::text::shell_word(value)), "'(hidden)'");
    learn("q4 isn't! shown", Origin::Variable);
    assert_eq!(hide(&crate::support::text::shell_word("q4 isn't! shown")), "'(hidden)'");
    assert_eq!(hide("it%27s%20%22%3Cq7%3E%22%20%5C%20%C3%A9%2F1"), HIDDEN);
    assert_eq!(hide("it%27s%20%22%3Cq7%3E%22%20%5C%20%C3%A9/1"), HIDDEN);
    assert_eq!(hide("it%27s+%22%3Cq7%3E%22+%5C+%C3%A9%2F1"), HIDDEN);
    assert_eq!(hide(r#"it's \"<q7>\" \\ \u00e9/1"#), HIDDEN);
    assert_eq!(found_in(&json!({"a": [once]}), Origin::Variable), [value]);
    assert!(!holds_variable(&"it's"));
}

#[test]
fn a_value_is_found_at_any_place_in_base64() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut word = |lengths: std::ops::Range<usize>| -> String {
        (0..random.usize(lengths)).map(|_| random.alphanumeric()).collect()
    };
    for _ in 0..200 {
        let (value, before, after) = (word(SHORTEST..120), word(0..9), word(0..9));
        let encoded = BASE64_STANDARD.encode(format!("{before}{value}{after}"));
        assert!(
            spellings(&value, value.lines()).iter().any(|spelling| encoded.contains(spelling)),
            "{value}"
        );
    }
}

#[test]
fn no_part_is_left_of_values_that_overlap_or_have_lines() {
    ["q8-first-shared", "shared-q8-last", "q9-line-one\n  q9-line-two\n"]
        .into_iter()
        .for_each(|value| learn(value, Origin::Variable));
    assert_eq!(hide("<q8-first-shared-q8-last>"), "<(hidden)>");
    assert_eq!(hide("> q9-line-two"), "> (hidden)");
}

#[test]
fn a_number_is_hidden_only_whole() {
    learn("90817263", Origin::Variable);
    assert_eq!(json(&json!([90817263, 0.90817263])), json!([HIDDEN, 0.90817263]));
}

#[test]
fn credentials_are_hidden_wherever_they_stand() {
    let names = "DB_PASS PGPASSWORD SECRET_KEY SECRET_KEY_BASE DB_PASSWORD_PROD MASTER_KEY STRIPE_KEY \
                 SLACK_WEBHOOK_URL JWT_SECRET PRIVATE_KEY DB_PW PASSWORD2 client-key-data";
    let variables = names.split(' ').map(|name| json!([{"name": name, "value": "ab3"}]));
    let texts = [
        "Authorization=Basic ab3",
        "run --db-password ab3 -Ddb.password='x ab3'",
        "user: é\nsecretKey: x ab3\n",
        r#"{"login": {"password": "x\"ab3"}}"#,
        r#"{"kind": "Secret", "data": {"k": "ab3"}}"#,
        r#"{"file": "a: b\npassword: ab3\n"}"#,
        "https://db/x?ssl=1&password=ab3",
        "url = pg://me:ab3@db\n",
        "pg://me:x/ab3@db/y redis://:ab3@db https://ab3@git/x me:ab3@tcp(db:3306)/y",
        "Host=db;Password=ab3;Port=1",
        "[db]\npassword = x ab3;y\r\n",
        "PASSWORD=x&ab3",
        "password: |\n  x\n\n  ab3\nport: 1",
        "env:\n- name: DB_PASSWORD\n  value: ab3",
        "data:\n  k: ab3\nkind: Secret",
        "db: {user: x, password: ab3}",
        "<password>ab3</password>",
        "requirepass ab3",
        "ALTER USER x PASSWORD 'ab3';",
        "curl -u me:ab3 -H 'X-Api-Key: ab3' x",
        "-----BEGIN RSA PRIVATE KEY-----\nab3",
        "['password' => 'ab3', 'port' => 1]",
        "define('DB_PASSWORD', 'ab3');",
        "PASS=${X:-ab3}",
        "login ${DB_PASSWORD:-ab3}",
        "proxy_set_header Authorization \"Bearer ab3\";",
        "proxy_set_header X-Api-Key ab3;",
        "[OUTPUT]\n    Splunk_Token ab3",
        "masterauth ab3",
        "api_keys:\n- ab3",
        "secret:\n  ab3",
        "stringData:\n  a.xml: |\n    <Db login=\"ab3\"/>",
        "stringData:\n  a: {{ .Values.a }} ab3",
        "password: |\n  <ab3>",
        "passwords:\n  user: x\n  admin: ab3",
        "api_url: https://hooks.slack.com/services/T0/B0/ab3",
        "routing_key: ab30123456789abcdef0123456789abc",
        "clone with ghp_ab30123456789abcdef",
        "mysql -h db -pab3 x",
        "redis-cli -h db -a ab3 ping",
        "CREATE USER x IDENTIFIED BY 'ab3';",
        "apiVersion: v1\ndata:\n  p: ab3Yb3JkcQ==\n",
        "{\n  \"data\": {\n    \"p\": \"ab3Yb3JkcQ==\",\n",
    ];
    for secret in variables.chain(texts.map(Value::from)).chain([
        json!({"AWS_SECRET_ACCESS_KEY": "/Kab3+x/y", "ADMIN_PASSWORD": "$2a$10$ab3"}),
        json!({"password": {"value": "$Ab3ab3"}, "apiKeys": ["ab3"], "token": "/ab3"}),
        json!(["--api-key=x ab3", "--requirepass", "ab3", "-u", "me:ab3"]),
        json!(["--header=Authorization: Bearer ab3"]),
        json!({"credentials": {"admin": "ab3"}, "secrets": {"stripe": "ab3"}}),
        json!({"spec": {"objects": [{"stringData": {"k": "ab3"}}]}}),
    ]) {
        let hidden = value("", &secret);
        assert!(!hidden.to_string().contains("ab3"), "{hidden}");
    }
    for (name, text) in [("binaryData", "password=x"), ("auths", "me:x")] {
        let hidden = value("", &json!({name: {"auth": BASE64_STANDARD.encode(text)}}));
        assert_eq!(hidden[name]["auth"], HIDDEN);
    }
    assert_eq!(hide_content("Host=db;Password=x;Port=1\n"), "Host=db;Password=(hidden);Port=1\n");
    assert_eq!(hide_content("pass: |\n  x\nport: 1"), "pass: |\n  (hidden)\nport: 1");
}

#[test]
fn settings_that_only_sound_like_credentials_are_none() {
    for setting in [
        json!({"secretName": "tls", "tokenExpirySeconds": 60, "existingSecret": "db"}),
        json!({"automountServiceAccountToken": true, "key": "zone", "bypass": "all"}),
        json!({"topologyKey": "zone", "PUBLIC_KEY": "x", "AWS_ACCESS_KEY_ID": "x", "passwordFile": "x"}),
        json!([{"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "a", "key": "b"}}}]),
        json!(["--password=$(PASSWORD)", "--private-key=/etc/tls/key", "--token", "--v=2"]),
        json!(["docker", "run", "-u", "1000:1000", "ssh://git@host/x", "oci://r/x:1@sha256:a"]),
        json!("the token is read from http://vault:8200/a@b\n"),
        json!("secret:\n  secretName: tls\npassword: {{ .Values.password }}\n"),
        json!("secret/db-password created\ntoken expired\nsecret \"db\" deleted"),
        json!("proxy_pass http://backend:8080;\nfastcgi_pass php;\nPASS=${X:-}"),
        json!("kind: Secret\ndata:\n  tls.key: <base64 encoded key>\n  a: {{ .Values.a }}"),
        json!("data:\n  debug: true\n  level: info\nsecrets:\n- db\nsecret:\n  namespaces:\n  - a"),
        json!({"credentials": {"name": "a", "key": "b", "existingSecret": "c"}, "auth": "none"}),
        json!("mysql -p\"$PASSWORD\" -h db\nmysql -p db"),
        json!({"openAPIV3Schema": {"description": "Write it as password=x."}}),
    ] {
        assert_eq!(value("", &setting), setting);
    }
}

#[test]
fn a_message_loses_the_secrets_that_it_quotes_and_keeps_its_own_words() {
    for quoting in [
        "  \"Name\": \"DB_PASSWORD\",\n- \"Value\": \"ab3\",\n+ \"Value\": \"ab3x\",",
        r#"core.EnvVar{Name:"DB_PASSWORD", Value:"ab3"}"#,
        r#"Invalid value: "{\"password\":\"ab3\"}""#,
        "got map[a:b password:ab3]",
        "migrate apply --var 'url=postgres://u:ab3@db'",
    ] {
        assert!(!hide(quoting).contains("ab3"), "{}", hide(quoting));
    }
    for plain in [
        "cannot read secret/app/db-password: it is forbidden",
        "rotate-password: timed out",
        "pass `--var dbPassword=VALUE`, --var token=... or --passphrase-secret NAME",
        "deployment/a/b#env[name=DB_PASSWORD].value and password=(hidden:new)",
    ] {
        assert_eq!(hide(plain), plain);
    }
}

#[test]
fn a_value_of_a_secret_is_hidden_elsewhere_but_not_in_names() {
    let data = json!({"k": "Q3-opaque-1", "password": "qpostgres", "ENV": "qproduction", "zone": "qeu-west-1",
        "hook": "q1f86d081884c", "AWS_REGION": "qus-east-9", "ACCOUNT_ID": "111122229999"});
    learn_from("", &json!({"kind": "Secret", "stringData": data}));
    learn_name("qeu-west-1");
    assert_eq!(hide("xQ3-opaque-1x, qpostgres."), "x(hidden)x, (hidden).");
    assert_eq!(hide("\"Q3-opaque..."), "\"(hidden)...");
    assert_eq!(hide("/hooks/q1f86d081884c"), "/hooks/(hidden)");
    learn("QhookWord", Origin::Seen);
    assert_eq!(hide("/hooks/QhookWord"), "/hooks/(hidden)");
    let names = "qus-east-9 111122229999 pod/db/qpostgres qpostgres/db qpostgres-0 --context qproduction --region qeu-west-1";
    assert_eq!(hide(names), names);
}

#[test]
fn a_diff_shows_which_secret_has_changed_from_the_stand_ins_too() {
    let [old, new] = ["a", "b"].map(|it| json!(format!("token: same\npassword: {it}\n")));
    let stored = [&old, &new].map(|it| tagged(it, |secret| format!("{secret:0>8}")).unwrap());
    for [old, new] in [[old, new], stored] {
        let [old, new] = versions("", [Some(&old), Some(&new)]).map(Option::unwrap);
        assert_eq!(old, "token: (hidden)\npassword: (hidden)\n");
        assert_eq!(new, "token: (hidden)\npassword: (hidden:new)\n");
    }
}

#[test]
fn no_cut_of_a_stream_lets_a_secret_through_or_loses_text() {
    learn("q6-across-the-cut", Origin::Variable);
    let line = format!("{0} q6-across-the-cut password=ab3ab3 {0}\n", "é".repeat(3000));
    for cut in (5990..6050).chain(10090..10150).filter(|cut| line.is_char_boundary(*cut)) {
        let mut stream = Stream::new();
        let pieces = [stream.push(&line[..cut], true), stream.push(&line[cut..], false)];
        assert_eq!(pieces.iter().map(|it| &*it.raw).collect::<String>(), line);
        let shown = pieces.iter().map(|it| &*it.shown).collect::<String>();
        assert_eq!(shown.replace(HIDDEN, "").replace('é', ""), "  password= \n", "at {cut}");
    }
}

#[test]
fn no_text_makes_masking_panic() {
    let parts = [
        "password",
        "name",
        "value",
        ":",
        "=",
        " ",
        "\"",
        "\\\"",
        "'",
        "é",
        "\n",
        "://",
        "@",
        "-u",
        "<",
        ">",
        "</",
        "|",
        "-----BEGIN ",
        "PRIVATE KEY",
        "-----END ",
        "(hidden:",
        ")",
        "@tcp(",
        "=>",
        "${",
        ":-",
        ",",
        "('",
        "data:",
        "mysql -p",
        "- ",
        "--",
        "/",
        "\t",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let text: String = (0..random.usize(..12)).map(|_| random.choice(parts).unwrap()).collect();
        let masked = value("", &json!(["-u", text, text]));
        assert!(masked.is_array() && hide(&text).len() <= text.len() * HIDDEN.len());
    }
}
