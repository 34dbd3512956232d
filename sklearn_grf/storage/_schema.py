"""What a model file holds, by the names that it has there. Nothing else can come out of a file.

The names on the left are the format. Those on the right are the code's, and may change freely.
"""

from sklearn.frozen import FrozenEstimator

from sklearn_grf import causal, estimators
from sklearn_grf.fitting import Blanking, Domain, Folds
from sklearn_grf.graph import Structure
from sklearn_grf.nn import densities, flows, funnel, latent, mixed, nodes
from sklearn_grf.nn.ensemble import Ensemble
from sklearn_grf.nn.uncertainty import Process, Uncertainty
from sklearn_grf.nn.warp import Warp
from sklearn_grf.table import Formula, Layout, Number, Squeeze, Table, Ties

#: Torch modules. Each is stored as its `config`, which builds it, and its own arrays.
MODULES: dict[str, type] = {
    **flows.FLOWS,
    **nodes.TERMS,
    "ensemble": Ensemble,
    "funnel": funnel.Funnel,
    "network density": densities.NetworkDensity,
    "dequantized density": densities.DequantizedDensity,
    "mixed density": mixed.MixedDensity,
    "funnel density": funnel.FunnelDensity,
    "autoencoder": latent.Autoencoder,
    "inference": latent.Inference,
    "joint model": latent.JointModel,
    "split model": latent.SplitModel,
    "masked decoder": latent.MaskedDecoder,
    "module decoder": latent.ModuleDecoder,
    "nodewise posterior": latent.NodewisePosterior,
    "normalizing posterior": latent.NormalizingPosterior,
    "generative posterior": latent.GenerativePosterior,
    "normal posterior": latent.NormalPosterior,
    "empty posterior": latent.EmptyPosterior,
    "one-hot": latent.OneHot,
}

#: Plain records, with their fields in the order of their constructors.
RECORDS: dict[str, tuple[type, str]] = {
    "structure": (Structure, "parents n_context"),
    "architecture": (flows.Architecture, "n_blocks hidden_units activation lipschitz sparse"),
    "axis": (nodes.Axis, "n_levels edges positions atoms floor ceiling core strict point_masses"),
    "indicator": (nodes.Indicator, "start stop slope"),
    "table": (Table, "layout columns formulas"),
    "layout": (Layout, "library labels dtypes categories declared"),
    "number": (Number, "declared ties warp bounds usual seen censored shares squeeze"),
    "ties": (Ties, "kind edges atoms excess_mass step origin strict"),
    "warp": (Warp, "lower upper start stop centre scale"),
    "squeeze": (Squeeze, "knots images sentinels"),
    "domain": (Domain, "centre directions variances radius"),
    "folds": (Folds, "structure parameters moments"),
    "formula record": (Formula, "child inputs coefficients exponents"),
    "blanking": (Blanking, "column inputs edges logits feature threshold children chance"),
    "process": (Process, "directions centres whitening"),
    "uncertainty": (
        Uncertainty,
        "sources indicators centre scale limits slopes slope_errors bend process amplitude "
        "weights root usual usual_distance spread",
    ),
    "effect report": (causal.Report, "layout strategy analysis effects assumption"),
    "effect strategy": (causal.Strategy, "method covariates mediators instruments modifiers"),
    "effect analysis": (causal.Analysis, "sample roles models contrasts flexible shift"),
    "effect sample": (causal.Sample, "rows centre scale imputed"),
    "effect rows": (causal.Rows, "values n_levels weight group"),
    "effect roles": (
        causal.Roles,
        "method covariates mediators instruments population treated link",
    ),
    "effect models": (causal.Models, "propensity response mediated nested posterior uptake"),
    "effect contrasts": (causal.Contrasts, "pairs per_unit"),
    "effect result": (causal.Result, "value variance dof bias weakness coupling"),
    "regressions": (causal.Conditional, "column n_levels parts"),
    "regression": (
        causal.Regression,
        "terms link strength kind penalty coefficients dispersion score network spare",
    ),
    "regression terms": (causal.Terms, "factors products"),
    "regression factors": (causal.Factors, "column low high origin scale"),
    "regression network": (causal.Network, "ensemble inputs"),
}

_INPUT = {"n_features": "n_features_in_", "feature_names": "feature_names_in_"}
_TRAINED = _INPUT | {
    "graph": "dag_",
    "has_graph": "_has_graph",
    "table": "_table",
    "column_types": "column_types_",
    "module": "module_",
    "seed": "_seed",
    "n_rows": "_n_rows_seen",
    "design": "_design",
    "history": "history_",
    "missingness": "_missingness",
    "informative_rows": "_n_informative",
    "uncertainty": "_uncertainty",
}
_HIDDEN = {"latent_names": "latent_names_", "latents": "_latents", "inverse_graph": "inverse_dag_"}
_HIDDEN |= {"weighted": "_is_weighted"}
_PREDICTOR = _INPUT | {
    "features": "_features",
    "used": "_used",
    "marked": "_marked",
    "target": "target_",
    "graph": "dag_",
    "estimator": "estimator_",
}

#: Estimators, with their fitted attributes. Their parameters are stored by their public names.
ESTIMATORS: dict[str, tuple[type, dict[str, str]]] = {
    "GraphicalFlowDensity": (estimators.GraphicalFlowDensity, _TRAINED | {"flow": "_flow"}),
    "FunnelFlow": (estimators.FunnelFlow, _TRAINED | {"n_components": "n_components_"}),
    "SIReNVAE": (
        estimators.SIReNVAE,
        _TRAINED
        | _HIDDEN
        | {"parts": "_parts", "activity": "activity_", "inactive": "inactive_latents_"}
        | {"loadings": "loadings_", "explained": "_explained", "folds": "_folds"}
        | {"linear": "_is_linear"},
    ),
    "BNInverter": (
        estimators.BNInverter,
        _TRAINED
        | _HIDDEN
        | {"flow": "_flow", "generative": "_generative", "flat": "_y_was_flat"}
        | {"domain": "_domain"},
    ),
    "GraphicalRegressor": (estimators.GraphicalRegressor, _PREDICTOR),
    "GraphicalClassifier": (estimators.GraphicalClassifier, _PREDICTOR | {"classes": "classes_"}),
    "target network": (estimators.TargetNetwork, _TRAINED),
    "GraphicalImputer": (estimators.GraphicalImputer, {"estimator": "estimator_"}),
    "GraphicalOutlierDetector": (
        estimators.GraphicalOutlierDetector,
        {"estimator": "estimator_", "offset": "offset_", "two_sided": "_two_sided"},
    ),
    "CausalEffect": (
        estimators.CausalEffect,
        _INPUT
        | {"graph": "dag_", "labels": "_labels", "report": "_report"}
        | {"method": "method_", "adjustment_set": "adjustment_set_"},
    ),
    "DAGSearch": (estimators.DAGSearch, _INPUT | {"graph": "dag_", "edges": "edges_"}),
    "FrozenEstimator": (FrozenEstimator, {}),
}
