import ReRoute.Limits

/-!
# The identification theorems on concrete models

Two noisy models with different noise, which disagree for large pathway values. Each theorem is
applied with all of its hypotheses proved, so none of them is vacuous.
-/

namespace ReRoute.Examples

open Law Model Limits

/-- `y = x + z + u`, where the noise `u` is -1 or 1. -/
def plain (inputs : Law (Rat × Rat)) : Scalar where
  world := inputs.prod (coin (-1) 1)
  outcome x _ z u := x + z + u

/-- A response that saturates at `z = 4`, with a coin toss for noise. -/
def capped (inputs : Law (Rat × Rat)) : Model Rat Rat Rat Bool Rat where
  world := inputs.prod (coin true false)
  outcome x _ z heads := x + min z 4 + if heads then 1 else -1

/-- A condition and a driver that mostly move together, and part a quarter of the time. -/
def correlated : Law (Rat × Rat) where
  atoms := [((0, 0), 3 / 8), ((0, 2), 1 / 8), ((1, 0), 1 / 8), ((1, 2), 3 / 8)]

def square (_ s : Rat) : Rat := s * s

variable {inputs : Law (Rat × Rat)}

theorem plain_response (point : Rat × Rat) (f : Rat → Rat) :
    ((plain inputs).response point).mean f
      = (f (point.1 + point.2 + -1) + f (point.1 + point.2 + 1)) / 2 := by
  simp only [response, plain, mean_map, mean_prod, mean_coin, mean_const]

theorem capped_response (point : Rat × Rat) (f : Rat → Rat) :
    ((capped inputs).response point).mean f
      = (f (point.1 + min point.2 4 + 1) + f (point.1 + min point.2 4 + -1)) / 2 := by
  simp [response, capped, mean_map, mean_prod, mean_coin, mean_const]

/-- The two are rivals on any inputs that stay below the cap. -/
theorem rivals {Γ : Rat → Rat → Rat} (below : ∀ p ∈ inputs.values, Γ p.1 p.2 ≤ 4) :
    Rivals Γ (plain inputs) (capped inputs) where
  mediated _ _ _ _ _ := rfl
  mediated' _ _ _ _ _ := rfl
  exogenous := independent_prod _ _
  exogenous' := independent_prod _ _
  sameData event := by
    simp only [prob, observed, plain, capped, mean_map, mean_prod, mean_coin]
    refine mean_congr fun p occurs => ?_
    simp [Rat.min_def, below p occurs, Rat.add_comm (indicator (event (p, _ + -1)))]

theorem correlated_rivals : Rivals square (plain correlated) (capped correlated) :=
  rivals (by decide +kernel)

/-- They really are different models: they disagree about a driver of 3. -/
theorem rivals_differ :
    ¬(plain correlated).doDriver square (fun _ => 3)
      ≈ (capped correlated).doDriver square fun _ => 3 :=
  not_same_of_mean_ne (·.2) (by decide +kernel)

/-! ## Observed -/

/-- Setting the driver to 3 is setting the pathway's value to 9. -/
theorem reduction_instance :
    (plain correlated).doDriver square (fun _ => 3)
      = (plain correlated).doPathway fun _ _ => 3 * 3 :=
  reduction square correlated_rivals.mediated _

theorem rare_point_seen : 0 < ((plain correlated).design square).mass (0, 4) :=
  mass_pos_iff.2 (by decide +kernel)

/-- The response is recovered at a point that makes up an eighth of the data. -/
theorem recovery_instance (event : Rat → Prop) :
    ((plain correlated).response (0, 4)).prob event =
      ((plain correlated).observed square).prob
          (fun ((x, s), y) => (x, square x s) = (0, 4) ∧ event y)
        / ((plain correlated).design square).mass (0, 4) :=
  recovery correlated_rivals.mediated correlated_rivals.exogenous rare_point_seen event

/-- A driver of -2 never occurs, but its pathway value does, so the query is identified. -/
theorem observed_instance :
    (plain correlated).doDriver square (fun _ => -2)
      ≈ (capped correlated).doDriver square fun _ => -2 :=
  identified_of_observed correlated_rivals (by simp only [mass_pos_iff]; decide +kernel)

/-! ## Interpolated -/

theorem plain_gentle {f : Rat → Rat} (slope : Lipschitz 1 f) :
    Lipschitz 1 fun point => ((plain inputs).response point).mean f := by
  intro p q
  have step (u : Rat) : f (p.1 + p.2 + u) - f (q.1 + q.2 + u) ≤ dist p q := by
    have := slope (p.1 + p.2 + u) (q.1 + q.2 + u)
    grind [dist_prod, dist_rat, Rat.abs]
  grind [plain_response, step 1, step (-1)]

theorem capped_gentle {f : Rat → Rat} (slope : Lipschitz 1 f) :
    Lipschitz 1 fun point => ((capped inputs).response point).mean f := by
  intro p q
  have := plain_gentle (inputs := inputs) slope (p.1, min p.2 4) (q.1, min q.2 4)
  have : dist (p.1, min p.2 4) (q.1, min q.2 4) ≤ dist p q := by
    grind [dist_prod, dist_rat, Rat.abs]
  grind [plain_response, capped_response]

/-- Experiment `n` sets the driver to `1 / (n + 1)`: ever nearer to 0, and never there. -/
def closingIn (n : Nat) : Law (Rat × Rat) := sure (0, (n + 1 : Rat)⁻¹)

theorem closingIn_seen (n : Nat) (point : Rat × Rat) :
    0 < ((plain (closingIn n)).design direct).mass point ↔ point = (0, (n + 1 : Rat)⁻¹) := by
  simp [mass_pos_iff, design, Model.inputs, plain, closingIn, values, Law.map, prod, pairs, sure,
    coin, direct]

theorem succ_pos (n : Nat) : 0 < (n + 1 : Rat) := by grind [@Rat.natCast_nonneg n]

/-- The target has no mass in any experiment, yet lies in the support of the series. -/
theorem massless_in_support :
    let N := NullSets.ofSeries fun n => (plain (closingIn n)).design direct
    ¬N.HasMass (0, 0) ∧ N.InSupport (0, 0) := by
  refine ⟨fun mass => mass fun n point seen => ?_, fun δ pos null => ?_⟩
  · have := Rat.inv_pos.2 (succ_pos n)
    grind [(closingIn_seen n point).1 seen]
  · obtain ⟨n, large⟩ : ∃ n : Nat, δ⁻¹ ≤ n := ⟨δ⁻¹.ceil.toNat, Rat.le_trans Rat.le_ceil
      (Rat.intCast_le_intCast.2 (Int.self_le_toNat _))⟩
    have near : 1 / (n + 1 : Rat) < δ := by
      rw [Rat.div_lt_iff (succ_pos n), ← Rat.div_lt_iff' pos]
      grind
    have := Rat.inv_pos.2 (succ_pos n)
    refine null n _ ((closingIn_seen n _).2 rfl) ?_
    grind [dist_prod, dist_rat, Rat.abs]

/-- Continuity is needed there: without it, the target is not determined. -/
theorem unrestricted_instance :
    ¬Determines (NullSets.ofSeries fun n => (plain (closingIn n)).design direct)
      (fun _ : Rat × Rat → Law Rat => True) (0, 0) :=
  mt (determines_unrestricted_iff (y := 0) (y' := 1) (by decide)).1 massless_in_support.1

/-- A driver of 0 is never tried, and the query is identified by continuity. -/
theorem interpolated_instance :
    (plain (closingIn 0)).doDriver direct (fun _ => 0)
      ≈ (capped (closingIn 0)).doDriver direct fun _ => 0 := by
  refine identified_of_continuous (M := fun n => plain (closingIn n))
    (M' := fun n => capped (closingIn n))
    (fun _ _ _ => by simp only [prob, plain_response])
    (fun _ _ _ => by simp only [prob, capped_response])
    (fun n => rivals ?below)
    (fun point _ slope => (plain_gentle slope).continuousAt point)
    (fun point _ slope => (capped_gentle slope).continuousAt point)
    fun target asked => ?inside
  case below =>
    have : 1 / (n + 1 : Rat) < 4 :=
      (Rat.div_lt_iff (succ_pos n)).2 (by grind [@Rat.natCast_nonneg n])
    simp only [closingIn, sure, values, direct, List.map, List.forall_mem_singleton]
    grind
  case inside =>
    have origin : ∀ t ∈ (plain (closingIn 0)).targets direct fun _ => 0, t = (0, 0) := by
      decide +kernel
    exact origin target asked ▸ massless_in_support.2

/-! ## Extrapolated -/

/-- The two models part no faster than twice the distance from the data. -/
theorem disagreement_instance (target : Rat × Rat) :
    (((plain correlated).response target).mean id
      - ((capped correlated).response target).mean id).abs ≤ 2 * 1 * dist target (0, 4) :=
  have slope : Lipschitz 1 id := fun a b => by grind [dist_rat, Rat.abs]
  disagreement_le correlated_rivals (plain_gentle slope) (capped_gentle slope) rare_point_seen _

/-- `plain` again, with the noise's sign reversed. -/
def mirrored (inputs : Law (Rat × Rat)) : Scalar where
  world := inputs.prod (coin 1 (-1))
  outcome x _ z u := x - u + z

/-- Perfectly entangled drivers and a request far from the data, identified by additivity. -/
theorem additive_instance :
    (plain lockstep).doDriver square (fun _ => 100)
      ≈ (mirrored lockstep).doDriver square fun _ => 100 :=
  identified_of_additive ⟨fun x u => x + u, by grind [plain]⟩
    ⟨fun x u => x - u, fun _ _ _ _ => rfl⟩ (same_of_atoms (by decide +kernel)) _

end ReRoute.Examples
