import ReRoute.Identification

/-!
# The limits, as counterexamples

Each pair of models has the same observed law and meets every hypothesis of identification but one,
and the two answer a query differently.
-/

namespace ReRoute.Limits

open Law Model

/-- Conditions, driver, pathway value, noise and outcome are each one number. -/
abbrev Scalar := Model Rat Rat Rat Rat Rat

/-- The pathway that passes the driver on unchanged. -/
def direct (_ s : Rat) : Rat := s

/-- The mean outcome after setting the driver to `s`. -/
def answer (M : Scalar) (Γ : Rat → Rat → Rat) (s : Rat) : Rat :=
  (M.doDriver Γ fun _ => s).mean (·.2)

/-- A model with no noise, whose outcome is `f x z`. -/
def noiseless (inputs : Law (Rat × Rat)) (f : Rat → Rat → Rat) : Scalar where
  world := inputs.prod (sure 0)
  outcome x _ z _ := f x z

theorem same_of_atoms {α : Type} {μ ν : Law α} (h : μ.atoms = ν.atoms) : μ ≈ ν :=
  fun _ => congrArg (weightedSum _) h

theorem noiseless_rivals {inputs : Law (Rat × Rat)} {f g : Rat → Rat → Rat}
    (h : ((noiseless inputs f).observed direct).atoms
      = ((noiseless inputs g).observed direct).atoms) :
    Rivals direct (noiseless inputs f) (noiseless inputs g) where
  mediated _ _ _ _ _ := rfl
  mediated' _ _ _ _ _ := rfl
  exogenous := independent_prod _ _
  exogenous' := independent_prod _ _
  sameData := same_of_atoms h

theorem noiseless_continuous {inputs : Law (Rat × Rat)} {f : Rat → Rat → Rat}
    (gentle : ∀ p q : Rat × Rat, dist (f p.1 p.2) (f q.1 q.2) ≤ dist p q) (point : Rat × Rat) :
    ContinuousResponse point (noiseless inputs f).response := by
  refine fun g slope => Lipschitz.continuousAt (fun p q => ?_) point
  simp only [response, noiseless, mean_map, mean_const]
  grind [slope (f p.1 p.2) (f q.1 q.2), gentle p q]

/-! ## Away from the data

The driver is observed at 0 and 2, with the condition always 0. -/

def twoLevels : Law (Rat × Rat) := coin (0, 0) (0, 2)

def linear : Scalar := noiseless twoLevels fun _ z => z

def saturating : Scalar := noiseless twoLevels fun _ z => min z 2

/-- **Outside the support**, even continuous responses are not determined. -/
theorem outside_support :
    Rivals direct linear saturating
      ∧ (∀ point, ContinuousResponse point linear.response)
      ∧ (∀ point, ContinuousResponse point saturating.response)
      ∧ ¬(linear.design direct).nullSets.InSupport (0, 4)
      ∧ answer linear direct 4 = 4 ∧ answer saturating direct 4 = 2 := by
  refine ⟨noiseless_rivals (by decide +kernel), noiseless_continuous ?_, noiseless_continuous ?_,
    fun inside => inside 1 (by decide) fun _ point seen => ?_, by decide +kernel⟩
  · intro p q
    grind [dist_prod, dist_rat, Rat.abs]
  · intro p q
    grind [dist_prod, dist_rat, Rat.abs]
  · have far : ∀ p ∈ (linear.design direct).values, ¬dist p (0, 4) < 1 := by decide +kernel
    exact far point (mass_pos_iff.1 seen)

def flat : Scalar := noiseless twoLevels fun _ _ => 0

def peaked : Scalar := noiseless twoLevels fun _ z => 1 - (z - 1).abs

/-- **Between finitely many observed values**, continuity alone does not determine the response
either. Lying within the data's range is weaker than lying in its support. -/
theorem between_observations :
    Rivals direct flat peaked
      ∧ (∀ point, ContinuousResponse point flat.response)
      ∧ (∀ point, ContinuousResponse point peaked.response)
      ∧ answer flat direct 1 = 0 ∧ answer peaked direct 1 = 1 := by
  refine ⟨noiseless_rivals (by decide +kernel), noiseless_continuous ?_, noiseless_continuous ?_,
    by decide +kernel⟩
  all_goals
    intro p q
    simp only [dist_prod, dist_rat, Rat.abs]
    grind

/-! ## Without exogeneity -/

/-- A hidden cause sets both the driver and the outcome. -/
def confounded : Scalar where
  world := coin ((0, 0), 0) ((0, 2), 2)
  outcome _ _ _ u := u

/-- **Without exogeneity**, not even a value observed half of the time is determined. -/
theorem without_exogeneity :
    linear.Mediated ∧ confounded.Mediated ∧ linear.Exogenous ∧ ¬confounded.Exogenous
      ∧ linear.observed direct ≈ confounded.observed direct
      ∧ (∀ target ∈ linear.targets direct fun _ => 2, 0 < (linear.design direct).mass target)
      ∧ answer linear direct 2 = 2 ∧ answer confounded direct 2 = 1 := by
  refine ⟨fun _ _ _ _ _ => rfl, fun _ _ _ _ _ => rfl, independent_prod _ _, fun independent => ?_,
    same_of_atoms (by decide +kernel), ?_, by decide +kernel⟩
  · exact absurd (independent.mean_eq fun ((_, s), u) => s * u) (by decide +kernel)
  · simp only [mass_pos_iff]
    decide +kernel

/-! ## Without full mediation -/

/-- A pathway that cannot tell a driver from its negative. -/
def magnitude (_ s : Rat) : Rat := s.abs

/-- The outcome reads the driver itself, around the pathway. -/
def bypassing : Scalar := { linear with outcome := fun _ s _ _ => s }

/-- **Without full mediation**, an observed pathway value does not settle the query. -/
theorem without_mediation :
    linear.Mediated ∧ ¬bypassing.Mediated ∧ linear.Exogenous ∧ bypassing.Exogenous
      ∧ linear.observed magnitude ≈ bypassing.observed magnitude
      ∧ (∀ target ∈ linear.targets magnitude fun _ => -2, 0 < (linear.design magnitude).mass target)
      ∧ answer linear magnitude (-2) = 2 ∧ answer bypassing magnitude (-2) = -2 := by
  refine ⟨fun _ _ _ _ _ => rfl, fun mediated => absurd (mediated 0 0 1 0 0) (by decide +kernel),
    independent_prod _ _, independent_prod _ _, same_of_atoms (by decide +kernel), ?_,
    by decide +kernel⟩
  simp only [mass_pos_iff]
  decide +kernel

/-! ## Perfectly entangled drivers

The condition always equals the driver. -/

def lockstep : Law (Rat × Rat) := coin (0, 0) (2, 2)

def byDriver : Scalar := noiseless lockstep fun _ z => z

def byProxy : Scalar := noiseless lockstep fun x _ => x

/-- **With perfectly entangled drivers** and an unrestricted response, the data cannot say which
one acts, although the requested value is observed half of the time. -/
theorem entangled_drivers :
    Rivals direct byDriver byProxy
      ∧ 0 < (byDriver.inputs.map (·.2)).mass 2
      ∧ answer byDriver direct 2 = 2 ∧ answer byProxy direct 2 = 1 :=
  ⟨noiseless_rivals (by decide +kernel), mass_pos_iff.2 (by decide +kernel), by decide +kernel⟩

/-- In general: where the driver is a function of the conditions, any emulator has a twin that is
identical on all such data and gives any answer you like to a query that separates them. -/
theorem entangled_any_answer {X : Type} (emulator : X → Rat → Rat) (proxy : X → Rat) {x : X}
    {s : Rat} (separates : s ≠ proxy x) (wanted : Rat) :
    ∃ twin : X → Rat → Rat,
      (∀ x', twin x' (proxy x') = emulator x' (proxy x')) ∧ twin x s = wanted :=
  ⟨fun x' s' => emulator x' s' + (wanted - emulator x s) / (s - proxy x) * (s' - proxy x'),
    by grind, by grind⟩

end ReRoute.Limits
