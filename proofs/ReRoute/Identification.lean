import ReRoute.Determination
import ReRoute.Recovery

/-!
# Identification

A query is identified when all admissible models with the same observed law give it the same
answer. `identification` is the general theorem; the rest are the cases that a user meets.
-/

namespace ReRoute.Model

variable {X S Z U U' Y : Type} {M : Model X S Z U Y} {M' : Model X S Z U' Y} {Γ : X → S → Z}
  {plan : S → S}

/-- The points at which a query reads the response: each factual condition, paired with the
pathway's value at the requested driver. -/
def targets (M : Model X S Z U Y) (Γ : X → S → Z) (plan : S → S) : List (X × Z) :=
  M.inputs.values.map fun (x, s) => (x, Γ x (plan s))

/-- Identification over any family of null sets on which the responses have been recovered. -/
theorem identification_almostEverywhere (rivals : Rivals Γ M M') {N : NullSets (X × Z)}
    (recovered : N.AlmostEverywhere fun point => M.response point ≈ M'.response point)
    {inClass : (X × Z → Law Y) → Prop} (member : inClass M.response)
    (member' : inClass M'.response)
    (determined : ∀ target ∈ M.targets Γ plan, Determines N inClass target) :
    M.doDriver Γ plan ≈ M'.doDriver Γ plan := by
  intro event
  rw [Law.prob, Law.prob, mean_doDriver Γ rivals.mediated rivals.exogenous,
    mean_doDriver Γ rivals.mediated' rivals.exogenous',
    ← Law.mean_eq_of_same (same_inputs rivals.sameData)]
  refine Law.mean_congr fun p occurs => Law.mean_eq_of_same ?_ _
  exact determined _ (List.mem_map_of_mem occurs) _ _ member member' recovered

/-- **Identification.** Two mediated, exogenous models with the same observed law, whose responses
lie in a class that determines the query's targets, have the same interventional law. -/
theorem identification (rivals : Rivals Γ M M') {inClass : (X × Z → Law Y) → Prop}
    (member : inClass M.response) (member' : inClass M'.response)
    (determined : ∀ target ∈ M.targets Γ plan, Determines (M.design Γ).nullSets inClass target) :
    M.doDriver Γ plan ≈ M'.doDriver Γ plan :=
  identification_almostEverywhere rivals
    (recovery_almostEverywhere rivals (M.design Γ).nullSets fun _ _ seen unseen => unseen seen)
    member member' determined

/-- **Observed.** If every target has positive mass, nothing more need be assumed. -/
theorem identified_of_observed (rivals : Rivals Γ M M')
    (seen : ∀ target ∈ M.targets Γ plan, 0 < (M.design Γ).mass target) :
    M.doDriver Γ plan ≈ M'.doDriver Γ plan :=
  identification rivals (inClass := fun _ => True) trivial trivial fun target asked =>
    determines_of_mass _ ((Law.hasMass_iff _ _).2 (seen target asked))

/-- **Interpolated.** If a series of experiments comes arbitrarily near every target, continuity is
enough, even if no experiment ever visits one. -/
theorem identified_of_continuous [Metric X] [Metric Z] [Metric Y]
    {M : Nat → Model X S Z U Y} {M' : Nat → Model X S Z U' Y}
    (system : SameSystem M) (system' : SameSystem M') (rivals : ∀ n, Rivals Γ (M n) (M' n))
    (continuous : ∀ point, ContinuousResponse point (M 0).response)
    (continuous' : ∀ point, ContinuousResponse point (M' 0).response)
    (inside : ∀ target ∈ (M 0).targets Γ plan,
      (NullSets.ofSeries fun n => (M n).design Γ).InSupport target) :
    (M 0).doDriver Γ plan ≈ (M' 0).doDriver Γ plan :=
  identification_almostEverywhere (rivals 0) (recovery_series system system' rivals)
    (inClass := fun K => ∀ point, ContinuousResponse point K) continuous continuous'
    fun target asked K K' hK hK' =>
      determines_of_continuous (inside target asked) K K' (hK target) (hK' target)

/-- **How far.** If the mean of a quantity `f` has a bounded slope in both models, their answers at
any target differ by at most twice that slope times the distance to an observed point. -/
theorem disagreement_le [Metric X] [Metric Z] (rivals : Rivals Γ M M') {f : Y → Rat} {slope : Rat}
    (gentle : Lipschitz slope fun point => (M.response point).mean f)
    (gentle' : Lipschitz slope fun point => (M'.response point).mean f)
    {point : X × Z} (seen : 0 < (M.design Γ).mass point) (target : X × Z) :
    ((M.response target).mean f - (M'.response target).mean f).abs
      ≤ 2 * slope * dist target point := by
  have := Law.mean_eq_of_same (recovery_unique rivals seen) f
  grind [Rat.abs, gentle target point, gentle point target, gentle' target point,
    gentle' point target, Metric.dist_comm point target]

/-- The pathway's value is added to an outcome that does not otherwise depend on the driver. -/
def Additive [Add Y] (M : Model X S Y U Y) : Prop :=
  ∃ rest : X → U → Y, ∀ x s z u, M.outcome x s z u = rest x u + z

/-- With an additive pathway, a counterfactual is the factual outcome with one pathway value
swapped for another. -/
theorem doDriver_of_additive [Lean.Grind.AddCommGroup Y] {M : Model X S Y U Y}
    (additive : M.Additive) (Γ : X → S → Y) (plan : S → S) :
    M.doDriver Γ plan ≈
      (M.observed Γ).map fun ((x, s), y) => ((x, s), y - Γ x s + Γ x (plan s)) := by
  obtain ⟨rest, splits⟩ := additive
  intro event
  simp only [doDriver, observed, Law.prob_map, splits, Lean.Grind.AddCommGroup.add_sub_cancel]

/-- **Resting on the pathway.** If the pathway is exact and additive, every query is identified,
however entangled the drivers and however far the request lies from the data. -/
theorem identified_of_additive [Lean.Grind.AddCommGroup Y] {M : Model X S Y U Y}
    {M' : Model X S Y U' Y} {Γ : X → S → Y} (additive : M.Additive) (additive' : M'.Additive)
    (sameData : M.observed Γ ≈ M'.observed Γ) (plan : S → S) :
    M.doDriver Γ plan ≈ M'.doDriver Γ plan := by
  intro event
  rw [doDriver_of_additive additive, doDriver_of_additive additive', Law.same_map sameData]

end ReRoute.Model
