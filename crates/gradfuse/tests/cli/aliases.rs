//! Declared aliases, through files, transforms and variants.

use gradfuse::{Builder, DType, Model, Type};
use gradfuse_onnx::proto::DataType;

use crate::models::{declared, graph, node, save};
use crate::{Folder, assert_holds, tensor};

const STEP: &str = "gradfuse 1
input g: f32[N]
input w: f32[N]
weight rate: f32[] = [0.1]
output loss = sum(w * g), `next w` = w - rate * g, other = w + g
";

#[test]
fn files_and_derived_models_keep_an_alias() {
    let folder = Folder::new();
    let model = Model::from_text(STEP).unwrap().with_aliases(&[("w", "next w")]).unwrap();
    model.save(folder.path("m.gf")).unwrap();
    folder.succeeds("grad m.gf --wrt w --dim N=3 -o g.gf");
    let kept = [
        Model::from_text(&format!("{STEP}alias w with `next w`")).unwrap(),
        Model::load(folder.path("g.gf")).unwrap(),
        model.with_weights_as_inputs(&["rate"]).unwrap().0,
    ];
    kept.iter().for_each(|model| assert_eq!(model.graph().aliases(), [(1, 1)]));
    assert_eq!(model.pullback(&["loss"], &["w"]).unwrap().graph().aliases(), []);
}

#[test]
fn each_variant_has_the_aliases_that_fit_it() {
    let (folder, mut file) = (Folder::new(), graph("N", &[node("Add", "x b", "y", &[])], &[]));
    file.input.push(declared("b", DataType::Float, "M"));
    save(&file, 17, &folder.path("model.onnx"));
    let model =
        Model::load(folder.path("model.onnx")).unwrap().with_aliases(&[("x", "y")]).unwrap();
    let aliases = |n: usize, m: usize| {
        let inputs =
            [("x", n), ("b", m)].map(|(name, n)| (name.into(), tensor(&[n], &vec![0.0; n])));
        model.for_inputs(&inputs.into()).unwrap().graph().aliases().len()
    };
    assert_eq!([aliases(3, 3), aliases(3, 1), aliases(1, 3)], [1, 1, 0]);
    assert_eq!(model.with_dims(&[("M".into(), 1)].into()).unwrap().graph().aliases(), [(0, 0)]);
}

#[test]
fn a_bad_alias_is_refused() {
    let cases = [
        ("rate with other", "6:7: alias: there is no input `rate`"),
        ("w with next", "alias: there is no output `next`"),
        ("w with loss", "alias: input `w` is f32[N], but output `loss` is f32[]"),
        ("w with other, w with `next w`", "6:21: alias: input `w` already has the output `other`"),
        ("w with other, g with other", "alias: output `other` already has the input `w`"),
        ("w other", "expected `with` and the name of an output"),
    ];
    for (pairs, message) in cases {
        let error = Model::from_text(&format!("{STEP}alias {pairs}")).unwrap_err();
        assert_holds(&error.to_string(), &[message]);
    }
    let builder = Builder::new();
    builder.alias("x", "y");
    builder.output("y", builder.input("x", Type::new(DType::F32, [2])).cast(DType::F64));
    assert_holds(&builder.finish().unwrap_err().to_string(), &["f32[2], but output `y` is f64[2]"]);
}
