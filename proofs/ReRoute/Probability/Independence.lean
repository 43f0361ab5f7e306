import ReRoute.Probability.Law

/-!
# Images, products and independence

Independence is defined the usual way, by events. `Independent.mean_eq` derives from it the rule
that the causal proofs use: average over one component, then over the other.
-/

namespace ReRoute.Law

variable {α β : Type}

/-- The law that always gives `a`. -/
def sure (a : α) : Law α where
  atoms := [(a, 1)]
  positive := by grind
  total := by grind [weightedSum]

/-- A fair coin between `a` and `b`. -/
def coin (a b : α) : Law α where
  atoms := [(a, 1 / 2), (b, 1 / 2)]
  positive := by
    simp only [List.forall_mem_cons]
    exact ⟨by decide +kernel, by decide +kernel, nofun⟩
  total := by grind [weightedSum]

theorem mean_sure (a : α) (f : α → Rat) : (sure a).mean f = f a := by
  grind [mean, sure, weightedSum]

theorem mean_coin (a b : α) (f : α → Rat) : (coin a b).mean f = (f a + f b) / 2 := by
  grind [mean, coin, weightedSum]

/-- The law of `g a` when `a` is drawn from `μ`. -/
def map (μ : Law α) (g : α → β) : Law β where
  atoms := μ.atoms.map fun a => (g a.1, a.2)
  positive := List.forall_mem_map.2 μ.positive
  total := by simpa [μ.total] using weightedSum_map (fun _ => 1) g 1 μ.atoms

theorem mean_map (μ : Law α) (g : α → β) (f : β → Rat) :
    (μ.map g).mean f = μ.mean fun a => f (g a) := by
  simpa [mean, map] using weightedSum_map f g 1 μ.atoms

theorem prob_map (μ : Law α) (g : α → β) (event : β → Prop) :
    (μ.map g).prob event = μ.prob fun a => event (g a) :=
  mean_map μ g _

theorem same_map {μ ν : Law α} (h : μ ≈ ν) (g : α → β) : μ.map g ≈ ν.map g :=
  fun event => by rw [prob_map, prob_map, h]

/-- Every pair of values, weighted by the product of their weights. -/
def pairs (left : List (α × Rat)) (right : List (β × Rat)) : List ((α × β) × Rat) :=
  left.flatMap fun a => right.map fun b => ((a.1, b.1), a.2 * b.2)

theorem weightedSum_pairs (f : α × β → Rat) (left : List (α × Rat)) (right : List (β × Rat)) :
    weightedSum f (pairs left right)
      = weightedSum (fun a => weightedSum (fun b => f (a, b)) right) left := by
  have append (l l') : weightedSum f (l ++ l') = weightedSum f l + weightedSum f l' := by
    induction l <;> grind [weightedSum]
  induction left <;> simp_all [pairs, weightedSum, weightedSum_map]

/-- The law of two separate draws. -/
def prod (μ : Law α) (ν : Law β) : Law (α × β) where
  atoms := pairs μ.atoms ν.atoms
  positive := by
    simp only [pairs, List.forall_mem_flatMap, List.forall_mem_map]
    exact fun a ha b hb => Rat.mul_pos (μ.positive a ha) (ν.positive b hb)
  total := by rw [weightedSum_pairs, ν.total, μ.total]

theorem mean_prod (μ : Law α) (ν : Law β) (f : α × β → Rat) :
    (μ.prod ν).mean f = μ.mean fun a => ν.mean fun b => f (a, b) :=
  weightedSum_pairs f μ.atoms ν.atoms

theorem prob_prod (μ : Law α) (ν : Law β) (A : α → Prop) (B : β → Prop) :
    (μ.prod ν).prob (fun p => A p.1 ∧ B p.2) = μ.prob A * ν.prob B := by
  simp only [prob, mean_prod, indicator_and, mean_mul_left, mean_mul_right]

/-- The two components are independent: `P(A and B) = P(A) P(B)` for all events. -/
def Independent (joint : Law (α × β)) : Prop :=
  ∀ (A : α → Prop) (B : β → Prop),
    joint.prob (fun p => A p.1 ∧ B p.2) = joint.prob (A ·.1) * joint.prob (B ·.2)

theorem independent_prod (μ : Law α) (ν : Law β) : (μ.prod ν).Independent := by
  intro A B
  rw [prob_prod]
  simp only [prob, mean_prod, mean_const]

/-- Under independence, the two components may be taken from two separate draws. -/
theorem Independent.mean_eq {joint : Law (α × β)} (h : joint.Independent) (f : α × β → Rat) :
    joint.mean f = joint.mean fun p => joint.mean fun q => f (p.1, q.2) := by
  have masses (p : α × β) : joint.mass p = ((joint.map (·.1)).prod (joint.map (·.2))).mass p := by
    simp only [mass, Prod.ext_iff]
    rw [h (· = p.1) (· = p.2), prob_prod _ _ (· = p.1) (· = p.2), prob_map, prob_map]
  simp only [mean_eq_of_mass_eq masses f, mean_prod, mean_map]

end ReRoute.Law
