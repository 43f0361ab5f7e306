import ReRoute.Model
import ReRoute.Probability.NullSets

/-!
# Recovering the response from observations

The response is defined by intervention. Under mediation and exogeneity it equals a conditional law
of the data, wherever that conditional law exists.
-/

namespace ReRoute.Model

variable {X S Z U U' Y : Type} {M : Model X S Z U Y} {M' : Model X S Z U' Y} {Γ : X → S → Z}

/-- **Recovery.** At a point of positive mass, the response to an intervention is the observed
conditional probability `P(event | conditions and pathway value = point)`. -/
theorem recovery (mediated : M.Mediated) (exogenous : M.Exogenous) {point : X × Z}
    (seen : 0 < (M.design Γ).mass point) (event : Y → Prop) :
    (M.response point).prob event =
      (M.observed Γ).prob (fun ((x, s), y) => (x, Γ x s) = point ∧ event y)
        / (M.design Γ).mass point := by
  have joint : (M.observed Γ).prob (fun ((x, s), y) => (x, Γ x s) = point ∧ event y)
      = (M.design Γ).mass point * (M.response point).prob event := by
    rw [← Law.mean_at_point point fun p => (M.response p).prob event, design, Law.mean_map]
    simp only [Law.prob, observed_eq_doDriver, mean_doDriver Γ mediated exogenous, indicator_and,
      Law.mean_mul_left, id]
  rw [joint]
  grind

/-- Two models, each mediated and exogenous, that no amount of observation can tell apart. -/
structure Rivals (Γ : X → S → Z) (M : Model X S Z U Y) (M' : Model X S Z U' Y) : Prop where
  mediated : M.Mediated
  mediated' : M'.Mediated
  exogenous : M.Exogenous
  exogenous' : M'.Exogenous
  sameData : M.observed Γ ≈ M'.observed Γ

/-- The observed law determines the response wherever the pathway has mass. -/
theorem recovery_unique (rivals : Rivals Γ M M') {point : X × Z}
    (seen : 0 < (M.design Γ).mass point) : M.response point ≈ M'.response point := by
  have sameMass : (M.design Γ).mass point = (M'.design Γ).mass point :=
    Law.same_map (same_inputs rivals.sameData) _ _
  intro event
  rw [recovery rivals.mediated rivals.exogenous seen,
    recovery rivals.mediated' rivals.exogenous' (sameMass ▸ seen), sameMass, rivals.sameData]

/-- **Recovery almost everywhere**, for any family of null sets that neglects the points without
mass. The design's own null sets are one such family. -/
theorem recovery_almostEverywhere (rivals : Rivals Γ M M') (N : NullSets (X × Z))
    (covered : N.AlmostEverywhere fun point => 0 < (M.design Γ).mass point) :
    N.AlmostEverywhere fun point => M.response point ≈ M'.response point :=
  N.subset covered fun _ differ seen => differ (recovery_unique rivals seen)

/-- An endless series of experiments on one system: the inputs change, the response does not. -/
def SameSystem (M : Nat → Model X S Z U Y) : Prop :=
  ∀ n point, (M n).response point ≈ (M 0).response point

/-- Recovery almost everywhere from an endless series of experiments. Unlike a single finite law, a
series can crowd around a point that it never visits. -/
theorem recovery_series {M : Nat → Model X S Z U Y} {M' : Nat → Model X S Z U' Y}
    (system : SameSystem M) (system' : SameSystem M') (rivals : ∀ n, Rivals Γ (M n) (M' n)) :
    (NullSets.ofSeries fun n => (M n).design Γ).AlmostEverywhere
      fun point => (M 0).response point ≈ (M' 0).response point :=
  fun n point seen differ => differ fun event => by
    rw [← system n, ← system' n, recovery_unique (rivals n) seen]

end ReRoute.Model
