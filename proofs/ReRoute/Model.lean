import ReRoute.Probability.Independence

/-!
# The causal model, and the reduction to the pathway

| Type | Variable | Climate example |
|---|---|---|
| `X` | the other observed conditions | the present state and the sea temperature |
| `S` | the queried driver, or a tuple of them | CO₂ |
| `Z` | the pathway's value, `Γ x s` | radiative heating |
| `U` | all that is not observed | unresolved weather |
| `Y` | the outcome | the next state |

The pathway `Γ` is known, so it is not part of a model: rival models share it. The conditions and
the driver may be correlated in any way. With `X = Unit` the pathway is independent of the state.
-/

namespace ReRoute

/-- A structural causal model. The outcome may read the driver directly, and the noise may be
correlated with the driver: `Mediated` and `Exogenous` rule these out. -/
structure Model (X S Z U Y : Type) where
  world : Law ((X × S) × U)
  outcome : X → S → Z → U → Y

namespace Model

variable {X S Z U Y : Type} (M : Model X S Z U Y) (Γ : X → S → Z)

/-- Full mediation: with the pathway's value held fixed, the driver has no further effect. -/
def Mediated : Prop := ∀ x s s' z u, M.outcome x s z u = M.outcome x s' z u

/-- Exogeneity: the noise is independent of the conditions and the driver. -/
def Exogenous : Prop := M.world.Independent

/-- The law of the conditions and the driver. -/
def inputs : Law (X × S) := M.world.map (·.1)

/-- The law of the data: conditions, driver and outcome. -/
def observed : Law ((X × S) × Y) :=
  M.world.map fun ((x, s), u) => ((x, s), M.outcome x s (Γ x s) u)

/-- The law of the factual inputs with the outcome that they would have had, had the driver `s`
been `plan s`. A constant `plan` sets the driver to a number. -/
def doDriver (plan : S → S) : Law ((X × S) × Y) :=
  M.world.map fun ((x, s), u) => ((x, s), M.outcome x (plan s) (Γ x (plan s)) u)

/-- The same, had the pathway's value been overwritten and the driver left as it was. -/
def doPathway (value : X → S → Z) : Law ((X × S) × Y) :=
  M.world.map fun ((x, s), u) => ((x, s), M.outcome x s (value x s) u)

/-- The downstream response: the outcome's law when the conditions and the pathway's value are set
to `point`. It is defined by intervention, not by conditioning. -/
def response (point : X × Z) : Law Y :=
  M.world.map fun ((_, s), u) => M.outcome point.1 s point.2 u

/-- The law of the points at which the data probe the response. -/
def design : Law (X × Z) := M.inputs.map fun (x, s) => (x, Γ x s)

variable {M}

/-- **Reduction.** Under full mediation, intervening on the driver equals intervening on the
pathway's value. -/
theorem reduction (mediated : M.Mediated) (plan : S → S) :
    M.doDriver Γ plan = M.doPathway fun x s => Γ x (plan s) := by
  unfold doDriver doPathway
  congr 1
  funext ((x, s), u)
  exact congrArg _ (mediated x (plan s) s _ u)

/-- An intervention's law is the response at the requested points, averaged over the factual
inputs. -/
theorem mean_doDriver (mediated : M.Mediated) (exogenous : M.Exogenous) (plan : S → S)
    (f : (X × S) × Y → Rat) :
    (M.doDriver Γ plan).mean f =
      M.inputs.mean fun p => (M.response (p.1, Γ p.1 (plan p.2))).mean fun y => f (p, y) := by
  rw [reduction Γ mediated]
  simp only [doPathway, inputs, response, Law.mean_map]
  rw [exogenous.mean_eq]
  exact Law.mean_congr fun p _ => Law.mean_congr fun q _ => by rw [mediated _ p.1.2 q.1.2]

/-- The data are the intervention that changes nothing. -/
theorem observed_eq_doDriver : M.observed Γ = M.doDriver Γ id := rfl

/-- The inputs are observed, so models with the same data have the same inputs. -/
theorem same_inputs {Γ : X → S → Z} {U' : Type} {M' : Model X S Z U' Y}
    (sameData : M.observed Γ ≈ M'.observed Γ) : M.inputs ≈ M'.inputs := by
  intro event
  simpa only [observed, inputs, Law.prob_map] using sameData (event ·.1)

end Model

end ReRoute
