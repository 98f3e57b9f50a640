//! docs/api.md, which is generated from the comments in the `.proto` files.

use std::{env, fs};

use belfry_e2e::repository;
use prost::Message;
use prost_types::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto, FileDescriptorSet,
    ServiceDescriptorProto, field_descriptor_proto::Label,
};

const REWRITE: &str = "REWRITE=1 cargo test -p belfry-deploy api_reference";

#[test]
fn the_api_reference_says_what_the_protos_say() {
    let (path, page) = (repository("docs/api.md"), page());
    if env::var_os("REWRITE").is_some() {
        fs::write(&path, &page).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == page, "docs/api.md is out of date. Run: {REWRITE}");
}

fn page() -> String {
    let mut files = FileDescriptorSet::decode(belfry_proto::DESCRIPTORS).unwrap().file;
    files.retain(|file| file.package().starts_with("belfry."));
    files.sort_by_key(|file| (file.package() != "belfry.v1", file.name().to_owned()));
    let mut page = format!(
        "# API reference\n\n<!-- Generated from proto/belfry. To change it, edit the comments there and run: {REWRITE} -->\n\n\
         Any scheduler answers any call, with the metadata `authorization: Bearer TOKEN`. See [Clients](clients.md) for\n\
         generated code, [grpcurl](grpcurl.md) for the shell, and [the agent protocol](agent-protocol.md) for the order\n\
         of an agent's messages. In JSON, field names are in lowerCamelCase.\n\n\
         | Service | Package | |\n|---|---|---|\n"
    );
    let (mut services, mut messages, mut enums) = (String::new(), Vec::new(), Vec::new());
    // The numbers in a path are those of descriptor.proto's fields.
    for file in &files {
        for (index, one) in (0..).zip(&file.service) {
            page += &format!("| {} | `{}` | {} |\n", link(one.name()), file.package(), comment(file, &[6, index]));
            services += &service(file, one, index);
        }
        messages.extend((0..).zip(&file.message_type).map(|(index, one)| message(file, one, index)));
        enums.extend((0..).zip(&file.enum_type).map(|(index, one)| enumeration(file, one, index)));
    }
    messages.sort();
    enums.sort();
    format!("{page}\n## Services\n{services}\n## Messages\n{}\n## Enums\n{}", messages.concat(), enums.concat())
}

/// On one line, and safe in a table's cell.
fn comment(file: &FileDescriptorProto, path: &[i32]) -> String {
    let locations = &file.source_code_info.as_ref().unwrap().location;
    let text = locations.iter().find(|location| location.path == path).unwrap().leading_comments();
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ").replace('|', "\\|");
    let escape = |(index, piece): (usize, &str)| match index % 2 {
        0 => piece.replace('*', "\\*").replace('<', "&lt;"),
        _ => piece.to_owned(),
    };
    line.split('`').enumerate().map(escape).collect::<Vec<_>>().join("`")
}

fn link(type_name: &str) -> String {
    let name = type_name.rsplit('.').next().unwrap();
    match type_name.strip_prefix(".google.") {
        Some(rest) => format!("google.{rest}"),
        None => format!("[{name}](#{})", name.to_lowercase()),
    }
}

fn heading(file: &FileDescriptorProto, name: &str, path: &[i32]) -> String {
    format!("\n### {name}\n\n{}\n", comment(file, path))
}

fn service(file: &FileDescriptorProto, service: &ServiceDescriptorProto, at: i32) -> String {
    let mut text = format!("\n### {}\n\n| Call | Takes | Returns | |\n|---|---|---|---|\n", service.name());
    let side = |streams, name| format!("{}{}", if streams { "a stream of " } else { "" }, link(name));
    for (index, call) in (0..).zip(&service.method) {
        let takes = side(call.client_streaming(), call.input_type());
        let returns = side(call.server_streaming(), call.output_type());
        text += &format!("| `{}` | {takes} | {returns} | {} |\n", call.name(), comment(file, &[6, at, 2, index]));
    }
    text
}

fn message(file: &FileDescriptorProto, message: &DescriptorProto, at: i32) -> String {
    let is_map = |inner: &DescriptorProto| inner.options.as_ref().is_some_and(|options| options.map_entry());
    let is_flat = message.enum_type.is_empty() && message.nested_type.iter().all(is_map);
    assert!(is_flat, "{} has a nested type, which this page would leave out", message.name());
    let mut text = heading(file, message.name(), &[4, at]);
    if !message.field.is_empty() {
        text += "\n| Field | Type | |\n|---|---|---|\n";
    }
    let mut choices = String::new();
    for (index, field) in (0..).zip(&message.field) {
        let about = comment(file, &[4, at, 2, index]);
        text += &format!("| `{}` | {} | {about} |\n", field.name(), field_type(message, field));
    }
    for (index, _) in (0..).zip(&message.oneof_decl) {
        let members = message.field.iter().filter(|field| field.oneof_index == Some(index) && !field.proto3_optional());
        let names: Vec<_> = members.map(|field| format!("`{}`", field.name())).collect();
        if !names.is_empty() {
            choices += &format!("\nOnly one of {} is set. {}\n", names.join(", "), comment(file, &[4, at, 8, index]));
        }
    }
    text + &choices
}

fn field_type(message: &DescriptorProto, field: &FieldDescriptorProto) -> String {
    let single = |field: &FieldDescriptorProto| match &field.type_name {
        Some(name) => link(name),
        None => field.r#type().as_str_name().trim_start_matches("TYPE_").to_lowercase(),
    };
    match message.nested_type.iter().find(|entry| field.type_name().ends_with(&format!(".{}", entry.name()))) {
        Some(entry) => format!("map of {} to {}", single(&entry.field[0]), single(&entry.field[1])),
        None if field.label() == Label::Repeated => format!("list of {}", single(field)),
        None if field.proto3_optional() => format!("optional {}", single(field)),
        None => single(field),
    }
}

fn enumeration(file: &FileDescriptorProto, enumeration: &EnumDescriptorProto, at: i32) -> String {
    let rows = (0..).zip(&enumeration.value);
    let rows = rows.map(|(index, value)| format!("| `{}` | {} |\n", value.name(), comment(file, &[5, at, 2, index])));
    heading(file, enumeration.name(), &[5, at]) + "\n| Value | |\n|---|---|\n" + &rows.collect::<String>()
}
